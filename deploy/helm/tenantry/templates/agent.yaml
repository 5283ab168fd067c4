apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "tenantry.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tenantry.labels" "agent" | nindent 6 }}
  # A node's old agent undoes its throttles and exits before the new one starts.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 10%, maxSurge: 0 }
  template:
    metadata:
      labels:
        {{- include "tenantry.labels" "agent" | nindent 8 }}
      {{- include "tenantry.podAnnotations" (list . "agent") }}
    spec:
      serviceAccountName: tenantry-agent
      enableServiceLinks: false
      # So that it sees the node's processes and their network namespaces, and its guardian
      # outlives the container.
      hostPID: true
      # Time to undo every throttle. After that, the guardian does.
      terminationGracePeriodSeconds: 60
      {{- include "tenantry.scheduling" (list . "agent") }}
      containers:
        - name: agent
          {{- include "tenantry.image" . | nindent 10 }}
          args:
            - agent
            - --host=$(NODE)
            - --config=/etc/tenantry/config/agent.toml
            - --metrics-listen=0.0.0.0:7421
            - --recorder-size={{ .Values.agent.recorderSize }}
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - { name: TENANTRY_CONTROLLER, value: "https://{{ include "tenantry.controllerHost" . }}:7420" }
            - { name: TENANTRY_TLS, value: /etc/tenantry/tls }
            {{- with .Values.agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: 7421 }
          {{- include "tenantry.probes" "metrics" | nindent 10 }}
          resources:
            {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext:
            # Only a privileged container is in the node's cgroup namespace.
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: config, mountPath: /etc/tenantry/config, readOnly: true }
            - { name: tls, mountPath: /etc/tenantry/tls, readOnly: true }
            - { name: cgroups, mountPath: /sys/fs/cgroup }
            - { name: systemd, mountPath: /run/systemd }
            - { name: dbus, mountPath: /run/dbus }
            - { name: undo, mountPath: /run/tenantry }
            - { name: data, mountPath: /var/lib/tenantry }
            - { name: pods, mountPath: /var/log/pods, readOnly: true }
      volumes:
        - name: config
          configMap: { name: {{ .Values.agent.existingConfigMap | default "tenantry-agent" }} }
        - name: tls
          secret:
            secretName: {{ include "tenantry.tlsSecret" (list . "agent") }}
            defaultMode: 0400
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        # Empty on a node without systemd, where the agent writes to the cgroups itself.
        - name: systemd
          hostPath: { path: /run/systemd, type: DirectoryOrCreate }
        # The system bus, by which it asks systemd to limit a unit.
        - name: dbus
          hostPath: { path: /run/dbus, type: DirectoryOrCreate }
        # On the node, so that the next agent can undo what a dead one has left.
        - name: undo
          hostPath: { path: /run/tenantry, type: DirectoryOrCreate }
        - name: data
          hostPath: { path: /var/lib/tenantry, type: DirectoryOrCreate }
        # The pods' names, for while the API server is away.
        - name: pods
          hostPath: { path: /var/log/pods, type: Directory }
