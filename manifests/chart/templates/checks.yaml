{{- if ne .Release.Namespace "berth-system" }}
{{- fail (printf "berth lives in the namespace berth-system, not %q: pass --namespace berth-system --create-namespace" .Release.Namespace) }}
{{- end }}
{{- if and .Values.secondScheduler.enabled (not .Values.secondScheduler.image) }}
{{- fail "set secondScheduler.image to the kube-scheduler image of your cluster's version, with its tag" }}
{{- end }}
{{- range $name, $value := dict "berth.yaml" "policy" "queues.yaml" "queues" }}
{{- if hasKey ($.Values.files | default dict) $name }}
{{- fail (printf "files may not hold %s: set the value `%s` instead" $name $value) }}
{{- end }}
{{- end }}
{{- if and .Values.extender.only (not (or .Values.extender.enabled .Values.secondScheduler.enabled)) }}
{{- fail "extender.only needs extender.enabled or secondScheduler.enabled" }}
{{- end }}
