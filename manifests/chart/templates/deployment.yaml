apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/name" "berth") (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "berth.pod" (dict "Values" .Values "name" "berth") | nindent 6 }}
      containers:
        - name: berth
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/berth/policy/berth.yaml
            - --via={{ or .Values.extender.enabled .Values.secondScheduler.enabled | ternary (.Values.extender.only | default false | ternary "extender" "both") "gate" }}
            - --leader-elect
            - --pod-name=$(POD_NAME)
            - --tls-listen=0.0.0.0:8443
            - --metrics-listen=0.0.0.0:9090
            - --shutdown-delay=5s
            - --log={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            {{- if .Values.certManager.enabled }}
            - --tls-cert=/etc/berth/tls/tls.crt
            - --tls-key=/etc/berth/tls/tls.key
            - --client-ca=/etc/berth/tls/ca.crt
            {{- else }}
            - --manage-certs
            {{- with .Values.certificates.caLifetime }}
            - --ca-lifetime={{ . }}
            {{- end }}
            {{- with .Values.certificates.caOverlap }}
            - --ca-overlap={{ . }}
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          # Patient, because a restart costs a full list of the cluster.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "berth.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/berth/policy, readOnly: true}
            {{- if .Values.certManager.enabled }}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: policy
          configMap:
            name: berth-policy
        {{- if .Values.certManager.enabled }}
        - name: tls
          secret:
            secretName: berth-tls
        {{- end }}
---
{{ include "berth.disruptionBudget" "berth" }}
