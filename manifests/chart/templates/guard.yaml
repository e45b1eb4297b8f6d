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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: berth-guard}
spec: {policyName: berth-guard, validationActions: [Deny]}
---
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: berth-guard-binding}
spec: {policyName: berth-guard-binding, validationActions: [Deny]}
