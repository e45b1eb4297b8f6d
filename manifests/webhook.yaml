# Replace CA_BUNDLE with ca.crt in base64; docs/install.md has the command.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
webhooks:
  # Spark pods, and pods that ask for something: better refused than misplaced.
  - name: strict.berth.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: asks-or-is-spark
        expression: >-
          object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('berth.dev/'))
          || object.metadata.?labels.orValue({}).exists(k, k == 'spark-role' || k.startsWith('berth.dev/'))
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, berth-system]
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
      caBundle: CA_BUNDLE
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
  # All other pods, for rules that match any pod. They are created even if berth is down.
  - name: lenient.berth.dev
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchConditions:
      - name: asks-for-nothing
        expression: >-
          !(object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('berth.dev/'))
          || object.metadata.?labels.orValue({}).exists(k, k == 'spark-role' || k.startsWith('berth.dev/')))
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, berth-system]
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
      caBundle: CA_BUNDLE
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
