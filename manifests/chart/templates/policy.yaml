{{- $policy := deepCopy .Values.policy }}
{{- if .Values.secondScheduler.enabled }}
{{- $_ := set $policy "injectScheduler" "berth-scheduler" }}
{{- end }}
{{- $files := dict "berth.yaml" (printf "%s\n" (toYaml $policy)) "queues.yaml" (.Values.queues | default "") }}
apiVersion: v1
kind: ConfigMap
data:
  {{- toYaml (merge $files (.Values.files | default dict)) | nindent 2 }}
{{- /* After the data, since Helm trims the end of a document and would change the last file. */}}
metadata:
  name: berth-policy
  namespace: berth-system
