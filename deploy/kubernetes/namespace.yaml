apiVersion: v1
kind: Namespace
metadata:
  name: tenantry
  labels:
    # For the agent.
    pod-security.kubernetes.io/enforce: privileged
