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
    resources: [nodes]
    verbs: [list, watch]
  # `patch` removes the gate, and writes berth's annotations and the leader's label.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  # To nominate a node.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [berth.dev]
    resources: [reservations]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [reservations/status]
    verbs: [patch]
  # To judge where a pod fits.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices]
    verbs: [list, watch]
  # To order nodes only for executors that their namespace could have.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # To know which Jobs an eviction could fail, and how many of a gang's pods have succeeded.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # To choose whom a queue may preempt.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  # For a Reservation or a guarantee, and to replace a pod that is pinned to a node where it cannot run.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # The berth-guard policies know the ServiceAccount by name. This exempts any other holder of the role.
  - apiGroups: [berth.dev]
    resources: [guards]
    verbs: [override]
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [get, list, watch]
  # `get` is for a pod that arrives before the watch has seen its namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To keep the scope and caBundle right.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [get, list, watch, patch]
  # So that the API server is never taken for a tenant's pod.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth
  namespace: berth-system
# RBAC cannot limit `create` to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    resourceNames: [berth-last-good-policy]
    verbs: [get, list, watch, update]
  # For the hook berth-wait, which follows the rollout and learns by a dry run that the API server reaches berth.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [berth]
    verbs: [get]
  - apiGroups: [berth.dev]
    resources: [reservations]
    verbs: [create]
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-ca, berth-scheduler-tls]
    verbs: [get, list, watch, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth
  namespace: berth-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
