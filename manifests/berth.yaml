# Your policy, for `kubectl apply -k`. With no rules, berth acts only on what pods ask for.
# See docs/reference.md.
apiVersion: berth.dev/v1alpha1
kind: Policy
queues:
  file: queues.yaml
  namespaceLabels:
    berth.dev/enforce: "true"
rules: []
