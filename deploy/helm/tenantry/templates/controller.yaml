apiVersion: v1
kind: Service
metadata:
  {{- include "tenantry.metadata" (list . "controller") | nindent 2 }}
spec:
  selector:
    {{- include "tenantry.labels" "controller" | nindent 4 }}
  ports:
    - { name: api, port: 7420, targetPort: api }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tenantry.metadata" (list . "controller") | nindent 2 }}
spec:
  # More than one need --etcd. Workloads go on while this one is away.
  replicas: 1
  serviceName: tenantry-controller
  selector:
    matchLabels:
      {{- include "tenantry.labels" "controller" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tenantry.labels" "controller" | nindent 8 }}
      {{- include "tenantry.podAnnotations" (list . "controller") }}
    spec:
      serviceAccountName: tenantry-controller
      # They would be variables called TENANTRY_CONTROLLER_*.
      enableServiceLinks: false
      {{- include "tenantry.scheduling" (list . "controller") }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        # Otherwise each start would open the token to the group, and the controller would refuse it.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: controller
          {{- include "tenantry.image" . | nindent 10 }}
          args:
            - controller
            - --listen=0.0.0.0:7420
            - --history-size={{ .Values.controller.historySize }}
            {{- if .Values.controller.nameNeighbours }}
            - --name-neighbours
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - { name: TENANTRY_TLS, value: /etc/tenantry/tls }
            {{- with .Values.controller.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: api, containerPort: 7420 }
          {{- include "tenantry.probes" "api" | nindent 10 }}
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/tenantry }
            - { name: tls, mountPath: /etc/tenantry/tls, readOnly: true }
      volumes:
        - name: tls
          secret:
            secretName: {{ include "tenantry.tlsSecret" (list . "controller") }}
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.controller.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.controller.storage.size }} }
