apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # `get` is for a pod that arrives before the watch has seen its namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
