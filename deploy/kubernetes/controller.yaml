# Generated from the Helm chart, by deploy/helm/render-manifests.sh.
---
apiVersion: v1
kind: Service
metadata:
  name: tenantry-controller
  namespace: tenantry
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: controller
spec:
  selector:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: controller
  ports:
    - { name: api, port: 7420, targetPort: api }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tenantry-controller
  namespace: tenantry
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: controller
spec:
  # More than one need --etcd. Workloads go on while this one is away.
  replicas: 1
  serviceName: tenantry-controller
  selector:
    matchLabels:
      app.kubernetes.io/name: tenantry
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tenantry
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: tenantry-controller
      # They would be variables called TENANTRY_CONTROLLER_*.
      enableServiceLinks: false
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
          image: "tenantry:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --listen=0.0.0.0:7420
            - --history-size=768MiB
          env:
            - { name: TENANTRY_TLS, value: /etc/tenantry/tls }
          ports:
            - { name: api, containerPort: 7420 }
          startupProbe:
            httpGet: { path: /healthz, port: api, scheme: HTTPS }
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 100
          readinessProbe:
            httpGet: { path: /healthz, port: api, scheme: HTTPS }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: api, scheme: HTTPS }
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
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
            secretName: tenantry-controller-tls
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
