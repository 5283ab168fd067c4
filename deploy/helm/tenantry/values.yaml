# docs/reference/helm-chart.md describes each value.

image:
  # The image that you have built from the Dockerfile and pushed.
  repository: tenantry
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

tls:
  # How long generated certificates are valid.
  days: 3650
  # Your own secrets, each with ca.pem, cert.pem and key.pem. With these, the chart generates none.
  existingSecrets:
    controller: ""
    agent: ""
    # A reader's certificate. Only the PodMonitor needs it.
    metrics: ""

controller:
  # Whether an Event may name workloads outside its pod's namespace.
  nameNeighbours: false
  # Keep it below storage.size, which also holds the limits and the incidents.
  historySize: 768MiB
  # Kubernetes does not let an upgrade change these two.
  storage:
    size: 1Gi
    className: ""
  resources:
    requests: { cpu: 100m, memory: 256Mi }
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

agent:
  # by-workload is k8s:NAMESPACE/WORKLOAD/POD, and by-name is k8s:NAMESPACE/POD.
  pods: by-workload
  # Pod labels that become part of a pod's name, such as [team].
  podLabels: []
  # Workflows that are never throttled, besides the release's namespace and the node's own services.
  protect: []
  # More lines of agent.toml, such as [[rule]] tables.
  extraConfig: ""
  # Your own ConfigMap with an agent.toml, in place of the four values above.
  existingConfigMap: ""
  # The disk space for each node's recording, in its /var/lib/tenantry.
  recorderSize: 2GiB
  # No limits: an agent that waits for CPU, or is killed for memory, lifts its throttles.
  # The CPU request is its weight on a saturated node, so it is far above what the agent uses.
  resources:
    requests: { cpu: 100m, memory: 64Mi }
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

podMonitor:
  # Needs the Prometheus Operator's CRDs.
  enabled: false
  interval: 30s
  # The labels by which your Prometheus selects its PodMonitors.
  labels: {}
