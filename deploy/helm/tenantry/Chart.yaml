apiVersion: v2
name: tenantry
description: Resource accounting and throttling for pods, with eBPF
type: application
version: 0.1.0
appVersion: 0.1.0
# The first release that has events.k8s.io/v1, and maxSurge for a DaemonSet, by default.
kubeVersion: ">=1.22.0-0"
