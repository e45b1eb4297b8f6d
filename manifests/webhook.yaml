# Replace CA_BUNDLE with ca.crt in base64; docs/install.md has the command.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
webhooks:
  # Spark pods, and pods that ask for something: better refused than misplaced.
  - &strict
    name: strict.berth.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: asks-or-is-spark
        expression: >-
          object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('berth.dev/'))
          || object.metadata.?labels.orValue({}).exists(k, k == 'spark-role' || k.startsWith('berth.dev/'))
    namespaceSelector:
      matchExpressions:
        - &not-system {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system]}
        - {key: berth.dev/enforce, operator: NotIn, values: ["true"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
      caBundle: CA_BUNDLE
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded

  # All other pods, for Agones and for rules that match any pod. They are created even if berth is down.
  - <<: *strict
    name: lenient.berth.dev
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchConditions:
      - name: asks-for-nothing
        expression: >-
          !(object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('berth.dev/'))
          || object.metadata.?labels.orValue({}).exists(k, k == 'spark-role' || k.startsWith('berth.dev/')))

  # A template that names a submitter is never let through unchecked.
  - <<: *strict
    name: stamps.berth.dev
    matchConditions:
      - &template-changes
        name: template-changes
        expression: >-
          oldObject == null || (has(object.spec.jobTemplate)
          ? object.spec.jobTemplate != oldObject.spec.jobTemplate
          : object.spec.?template != oldObject.spec.?template)
      - name: has-a-stamp
        expression: >-
          (has(object.spec.jobTemplate) ? object.spec.jobTemplate.?spec.template : object.spec.?template)
          .metadata.annotations.orValue({}).exists(k, k in ['berth.dev/user', 'berth.dev/groups'])
    rules: &workloads
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}

  # Other templates, for queues that select more than the enforced namespaces.
  - <<: *strict
    name: lenient-workloads.berth.dev
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchConditions: [*template-changes]
    rules: *workloads

  # In an enforced namespace no pod and no new template gets past berth.
  - &enforced
    <<: *strict
    name: enforced.berth.dev
    matchConditions: []
    namespaceSelector:
      matchExpressions:
        - *not-system
        - {key: berth.dev/enforce, operator: In, values: ["true"]}

  - <<: *enforced
    name: enforced-workloads.berth.dev
    matchConditions: [*template-changes]
    rules: *workloads

  # A Reservation's user decides where it may book.
  - <<: *strict
    name: reservations.berth.dev
    matchConditions: []
    namespaceSelector: {}
    rules:
      - {apiGroups: [berth.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [reservations]}
