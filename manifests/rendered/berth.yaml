# Written by manifests/render from manifests/chart. Do not edit.
---
# Source: berth/templates/placeholders.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-placeholder
description: Keeps a new node for a gang or a Reservation, against pods of ordinary priority.
value: 0
preemptionPolicy: Never
---
# Source: berth/templates/placeholders.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-placeholder-preemptible
description: The lowest priority for which Cluster Autoscaler adds a node.
value: -10
preemptionPolicy: Never
---
# Source: berth/templates/placeholders.yaml
# For the pods by which berth asks autoscalers for nodes. In berth-system, the right to create pods
# would reach the CA's key.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-placeholders
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: berth/templates/quota.yaml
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
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}

---
# Source: berth/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth
  namespace: berth-system
spec:
  maxUnavailable: 1
  # A broken replica must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth

---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: berth-system
---
# Source: berth/templates/policy.yaml
# A Secret, as a spark-defaults.conf often holds passwords.
apiVersion: v1
kind: Secret
metadata:
  name: berth-policy
  namespace: berth-system
data:
  "berth.yaml": "YXBpVmVyc2lvbjogYmVydGguZGV2L3YxYWxwaGExCmtpbmQ6IFBvbGljeQpxdWV1ZXM6CiAgZmlsZTogcXVldWVzLnlhbWwKICBuYW1lc3BhY2VMYWJlbHM6CiAgICBiZXJ0aC5kZXYvZW5mb3JjZTogInRydWUiCnJ1bGVzOiBbXQo="
  "queues.yaml": "cGFydGl0aW9uczoKICAtIG5hbWU6IGRlZmF1bHQKICAgIHBsYWNlbWVudHJ1bGVzOgogICAgICAtIHtuYW1lOiB0YWcsIHZhbHVlOiBuYW1lc3BhY2UsIGNyZWF0ZTogdHJ1ZX0KICAgIHF1ZXVlczoKICAgICAgLSBuYW1lOiByb290CiAgICAgICAgc3VibWl0YWNsOiAiKiIKICAgICAgICBhZG1pbmFjbDogIiBzeXN0ZW06bWFzdGVycyxrdWJlYWRtOmNsdXN0ZXItYWRtaW5zIgo="
---
# Source: berth/templates/policy.yaml
# berth's leader fills this.
apiVersion: v1
kind: Secret
metadata:
  name: berth-last-good-policy
  namespace: berth-system
---
# Source: berth/templates/policy.yaml
# berth's leader fills this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-last-good-policy
  namespace: berth-system

---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # `patch` removes the gate, and writes berth's annotations and the leader's label.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  # To nominate a node.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [berth.dev]
    resources: [reservations]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [reservations/status]
    verbs: [patch]
  # To judge where a pod fits.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices]
    verbs: [list, watch]
  # To order nodes only for executors that their namespace could have.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # To know which Jobs an eviction could fail, and how many of a gang's pods have succeeded.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # To choose whom a queue may preempt.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  # For a Reservation or a guarantee, and to replace a pod that is pinned to a node where it cannot run.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # The berth-guard policies know the ServiceAccount by name. This exempts any other holder of the role.
  - apiGroups: [berth.dev]
    resources: [guards]
    verbs: [override]
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [get, list, watch]
  # `get` is for a pod that arrives before the watch has seen its namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To keep the scope and caBundle right.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [get, list, watch, patch]
  # So that the API server is never taken for a tenant's pod.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
# Source: berth/templates/sizing-rbac.yaml
# What a rule with wholeApplication has to read. It is bound only where there is such a rule.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-sizing
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [get]

---
# Source: berth/templates/user-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-reservations-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [reservations]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Source: berth/templates/user-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-reservations-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [reservations]
    verbs: [get, list, watch]

---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system
---
# Source: berth/templates/placeholders.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth
  namespace: berth-placeholders
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, deletecollection]
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth
  namespace: berth-system
# RBAC cannot limit `create` to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    resourceNames: [berth-last-good-policy]
    verbs: [get, list, watch, update]
  # For the hook berth-wait, which follows the rollout and learns by a dry run that the API server reaches berth.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [berth]
    verbs: [get]
  - apiGroups: [berth.dev]
    resources: [reservations]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-ca, berth-scheduler-tls]
    verbs: [get, list, watch, update]
---
# Source: berth/templates/placeholders.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth
  namespace: berth-placeholders
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system

---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth
  namespace: berth-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth-system

---
# Source: berth/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
spec:
  selector:
    app.kubernetes.io/name: berth
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 9090, targetPort: metrics}
---
# Source: berth/templates/service.yaml
# For the scheduler: only the leader chooses nodes.
apiVersion: v1
kind: Service
metadata:
  name: berth-leader
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth-leader
spec:
  selector:
    app.kubernetes.io/name: berth
    berth.dev/leader: "true"
  ports:
    - {name: https, port: 443, targetPort: https}

---
# Source: berth/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
    spec:
      serviceAccountName: berth
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
          # Or the pods that a rollout replaces would push the new ones together.
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: berth
          image: "berth:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --config=/etc/berth/policy/berth.yaml
            - --via=gate
            - --leader-elect
            - --pod-name=$(POD_NAME)
            - --pod-ip=$(POD_IP)
            - --publish-policy
            - --tls-listen=0.0.0.0:8443
            - --metrics-listen=0.0.0.0:9090
            - --shutdown-delay=5s
            - --log=info
            - --log-format=text
            - --manage-certs
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: BERTH_PLACEHOLDER_IMAGE
              value: "berth:0.2.0"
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
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: policy, mountPath: /etc/berth/policy, readOnly: true}
      volumes:
        - name: policy
          secret:
            secretName: berth-policy
            # Without it a replica starts from the last good policy.
            optional: true
---
# Source: berth/templates/webhook.yaml
# berth's leader adds the webhooks that the policy needs beside these, named *.policy.berth.dev.
# berth or cert-manager writes caBundle. It is left out here so that an upgrade keeps it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
  annotations:
    # Or AKS would edit the selectors, and the next upgrade would conflict with it.
    admissions.enforcer/disabled: "true"
webhooks:
  # Spark pods have a webhook of their own, as a selector costs the API server far less than a condition.
  - name: spark.berth.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-placeholders]}
        - {key: berth.dev/enforce, operator: NotIn, values: ["true"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchExpressions:
        - {key: spark-role, operator: In, values: [driver, executor]}

  # Other pods that ask for something: better refused than misplaced.
  - name: strict.berth.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-placeholders]}
        - {key: berth.dev/enforce, operator: NotIn, values: ["true"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchExpressions:
        - {key: spark-role, operator: NotIn, values: [driver, executor]}
    matchConditions:
      - name: asks
        expression: >-
          object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('berth.dev/'))
          || object.metadata.?labels.orValue({}).exists(k, k.startsWith('berth.dev/'))
      - name: not-a-mirror-pod
        expression: >-
          !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)

  # Agones game servers. They are created even if berth is down.
  - name: lenient.berth.dev
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-placeholders]}
        - {key: berth.dev/enforce, operator: NotIn, values: ["true"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchExpressions:
        - {key: spark-role, operator: NotIn, values: [driver, executor]}
      matchLabels:
        agones.dev/role: gameserver
    matchConditions:
      - name: asks-for-nothing
        expression: >-
          !(object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('berth.dev/'))
          || object.metadata.?labels.orValue({}).exists(k, k.startsWith('berth.dev/')))

  # A template that names a submitter is never let through unchecked.
  - name: stamps.berth.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-placeholders]}
        - {key: berth.dev/enforce, operator: NotIn, values: ["true"]}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
    matchConditions:
      - name: template-changes
        expression: >-
          oldObject == null || request.resource.resource == 'pods' || (has(object.spec.jobTemplate)
          ? object.spec.jobTemplate != oldObject.spec.jobTemplate
          : object.spec.?template != oldObject.spec.?template)
      - name: has-a-stamp
        expression: >-
          (has(object.spec.jobTemplate) ? object.spec.jobTemplate.?spec.template : object.spec.?template)
          .metadata.annotations.orValue({}).exists(k, k in ['berth.dev/user', 'berth.dev/groups'])

  # Gangs' templates, so that one which could never be complete is refused.
  - name: lenient-workloads.berth.dev
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-placeholders]}
        - {key: berth.dev/enforce, operator: NotIn, values: ["true"]}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
    matchConditions:
      - name: template-changes
        expression: >-
          oldObject == null || request.resource.resource == 'pods' || (has(object.spec.jobTemplate)
          ? object.spec.jobTemplate != oldObject.spec.jobTemplate
          : object.spec.?template != oldObject.spec.?template)
      - name: is-a-gang
        expression: >-
          (has(object.spec.jobTemplate) ? object.spec.jobTemplate.?spec.template : object.spec.?template)
          .metadata.annotations.orValue({}).exists(k, k == 'berth.dev/gang-size')

  # In an enforced namespace no tenant's pod, new template or resize gets past berth.
  - name: enforced.berth.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-placeholders]}
        - {key: berth.dev/enforce, operator: In, values: ["true"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: not-a-mirror-pod
        expression: >-
          !(request.userInfo.username.startsWith('system:node:') && 'system:nodes' in request.userInfo.groups)
      # A new node, and so berth itself, may depend on a DaemonSet's pod.
      - name: not-a-daemon-that-asks-for-nothing
        expression: >-
          !(request.userInfo.username in ['system:serviceaccount:kube-system:daemon-set-controller', 'system:kube-controller-manager']
          && object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' && o.?controller.orValue(false)))
          || object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('berth.dev/'))
          || object.metadata.?labels.orValue({}).exists(k, k.startsWith('berth.dev/'))

  - name: enforced-workloads.berth.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, berth-system, berth-placeholders]}
        - {key: berth.dev/enforce, operator: In, values: ["true"]}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}
    matchConditions:
      - name: template-changes
        expression: >-
          oldObject == null || request.resource.resource == 'pods' || (has(object.spec.jobTemplate)
          ? object.spec.jobTemplate != oldObject.spec.jobTemplate
          : object.spec.?template != oldObject.spec.?template)

  # A Reservation's user decides where it may book.
  - name: reservations.berth.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: berth-system, name: berth, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [berth.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [reservations]}

---
# Source: berth/templates/flow-schema.yaml
# Otherwise the Lease shares a priority level with berth's writes to pods, and a burst of those could cost it the lead.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-leader-election
spec:
  matchingPrecedence: 250
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth, namespace: berth-system}}
        - {kind: ServiceAccount, serviceAccount: {name: berth-scheduler, namespace: berth-system}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [berth-system]

---
# Source: berth/templates/guard.yaml
# Holds while berth is down: only berth and cluster administrators may change a pod's berth.dev/ keys
# or remove its gate. The exemption is the verb `override` on the virtual resource guards.berth.dev.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: berth-guard}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  # Spares berth's own writes and the kubelets' many the cost of the full check.
  matchConditions:
  - name: another-changes-keys-or-gates
    expression: >-
      request.userInfo.username != 'system:serviceaccount:berth-system:berth'
      && (object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
      || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
      || object.spec.?schedulingGates.orValue([]) != oldObject.spec.?schedulingGates.orValue([]))
  variables:
  - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
  - {name: new, expression: "object.metadata.?annotations.orValue({})"}
  - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
  - {name: newLabels, expression: "object.metadata.?labels.orValue({})"}
  - {name: exempt, expression: "authorizer.group('berth.dev').resource('guards').check('override').allowed()"}
  validations:
  - expression: >-
      !oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'berth.dev/wait')
      || object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'berth.dev/wait')
      || variables.exempt
    message: only berth may remove the gate berth.dev/wait
    reason: Forbidden
  - expression: >-
      (variables.old.all(k, !k.startsWith('berth.dev/') || (k in variables.new && variables.new[k] == variables.old[k]))
      && variables.new.all(k, !k.startsWith('berth.dev/') || k in variables.old))
      || variables.exempt
    message: only berth may change berth.dev/ annotations
    reason: Forbidden
  - expression: >-
      (variables.oldLabels.all(k, !k.startsWith('berth.dev/') || (k in variables.newLabels && variables.newLabels[k] == variables.oldLabels[k]))
      && variables.newLabels.all(k, !k.startsWith('berth.dev/') || k in variables.oldLabels))
      || variables.exempt
    message: only berth may change berth.dev/ labels
    reason: Forbidden
---
# Source: berth/templates/guard.yaml
# A Binding's annotations are copied onto the pod. It has two endpoints.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: berth-guard-binding}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
  matchConditions:
  - name: has-our-keys
    expression: >-
      object.metadata.?annotations.orValue({}).exists(k, k.startsWith('berth.dev/'))
      || object.metadata.?labels.orValue({}).exists(k, k.startsWith('berth.dev/'))
  validations:
  - expression: authorizer.group('berth.dev').resource('guards').check('override').allowed()
    message: only berth may change berth.dev/ annotations
    reason: Forbidden
---
# Source: berth/templates/guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: berth-guard}
spec: {policyName: berth-guard, validationActions: [Deny]}
---
# Source: berth/templates/guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: berth-guard-binding}
spec: {policyName: berth-guard-binding, validationActions: [Deny]}
