# Generated from the Helm chart, by deploy/helm/render-manifests.sh.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tenantry-agent
  namespace: tenantry
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tenantry
      app.kubernetes.io/component: agent
  # A node's old agent undoes its throttles and exits before the new one starts.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 10%, maxSurge: 0 }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tenantry
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: tenantry-agent
      enableServiceLinks: false
      # So that it sees the node's processes and their network namespaces, and its guardian
      # outlives the container.
      hostPID: true
      # Time to undo every throttle. After that, the guardian does.
      terminationGracePeriodSeconds: 60
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      containers:
        - name: agent
          image: "tenantry:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --host=$(NODE)
            - --config=/etc/tenantry/config/agent.toml
            - --metrics-listen=0.0.0.0:7421
            - --recorder-size=2GiB
          env:
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - { name: TENANTRY_CONTROLLER, value: "https://tenantry-controller.tenantry.svc:7420" }
            - { name: TENANTRY_TLS, value: /etc/tenantry/tls }
          ports:
            - { name: metrics, containerPort: 7421 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics, scheme: HTTPS }
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 100
          readinessProbe:
            httpGet: { path: /healthz, port: metrics, scheme: HTTPS }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics, scheme: HTTPS }
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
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
          configMap: { name: tenantry-agent }
        - name: tls
          secret:
            secretName: tenantry-agent-tls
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
