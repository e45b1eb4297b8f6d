apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: berth-system
spec:
  # Holds live in one process's memory, so two must never decide at once.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
    spec:
      serviceAccountName: berth
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: berth
          image: berth
          args:
            - serve
            - --config=/etc/berth/policy/berth.yaml
            - --tls-listen=0.0.0.0:8443
            - --tls-cert=/etc/berth/tls/tls.crt
            - --tls-key=/etc/berth/tls/tls.key
            - --client-ca=/etc/berth/tls/client-ca.crt
            - --metrics-listen=0.0.0.0:9090
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: policy, mountPath: /etc/berth/policy, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
      volumes:
        - name: policy
          configMap:
            name: berth-policy
        - name: tls
          secret:
            secretName: berth-tls
