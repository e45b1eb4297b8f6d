{{/* What the pods of berth and of the second scheduler share. Takes the Values and the pods' name. */}}
{{- define "berth.pod" -}}
serviceAccountName: {{ .name }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: {{ .name }}
    # Or the pods that a rollout replaces would push the new ones together.
    matchLabelKeys: [pod-template-hash]
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* Takes the name of a Deployment. */}}
{{- define "berth.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ . }}
  namespace: berth-system
spec:
  maxUnavailable: 1
  # A broken replica must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ . }}
{{- end }}
