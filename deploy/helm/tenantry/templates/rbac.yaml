{{- range $component := list "controller" "agent" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tenantry.metadata" (list $ $component) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantry-{{ $component }}
  labels:
    {{- include "tenantry.labels" $component | nindent 4 }}
rules:
{{- if eq $component "controller" }}
  # For the annotations.
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{- else }}
  # For the names. An agent asks only for its own node's pods, which RBAC cannot express.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenantry-{{ $component }}
  labels:
    {{- include "tenantry.labels" $component | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenantry-{{ $component }}
subjects:
  - kind: ServiceAccount
    name: tenantry-{{ $component }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
