apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tenantry-agent
  labels: &labels
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      # Pods' names come from the kubelet's log folders, so it never calls the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # So that it sees the node's processes and their network namespaces, and its guardian
      # outlives the container.
      hostPID: true
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: tenantry
          args: [agent, --host, $(NODE), --config, /etc/tenantry/config/agent.toml]
          env:
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - { name: TENANTRY_CONTROLLER, value: "https://tenantry-controller.tenantry.svc:7420" }
            - { name: TENANTRY_TLS, value: /etc/tenantry/tls }
          resources:
            requests: { cpu: 20m, memory: 64Mi }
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
          secret: { secretName: tenantry-agent-tls, defaultMode: 0400 }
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
        - name: pods
          hostPath: { path: /var/log/pods, type: Directory }
