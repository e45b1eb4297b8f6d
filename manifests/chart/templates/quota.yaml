{{- if hasPrefix "system-" (.Values.priorityClassName | default "") }}
# Some clusters, such as GKE's, admit the system priority classes only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: berth-critical-pods
  namespace: berth-system
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
