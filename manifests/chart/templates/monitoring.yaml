{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: berth-system
  {{- with .Values.monitoring.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: berth-system
  {{- with .Values.monitoring.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-dashboard
  namespace: berth-system
  labels:
    # Grafana's sidecar loads the ConfigMaps that have this.
    grafana_dashboard: "1"
data:
  berth.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
