{{- /* Kubernetes adds these to its own roles view, edit and admin. berth still decides who may book what. */}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "get, list, watch, create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-reservations-{{ $role }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [reservations]
    verbs: [{{ $verbs }}]
{{- end }}
