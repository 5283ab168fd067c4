# Generated from the Helm chart, by deploy/helm/render-manifests.sh.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenantry-controller
  namespace: tenantry
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenantry-agent
  namespace: tenantry
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantry-controller
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: controller
rules:
  # For the annotations.
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantry-agent
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: agent
rules:
  # For the names. An agent asks only for its own node's pods, which RBAC cannot express.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenantry-controller
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenantry-controller
subjects:
  - kind: ServiceAccount
    name: tenantry-controller
    namespace: tenantry
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenantry-agent
  labels:
    app.kubernetes.io/name: tenantry
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenantry-agent
subjects:
  - kind: ServiceAccount
    name: tenantry-agent
    namespace: tenantry
