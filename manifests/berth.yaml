# Your policy. With no rules, berth acts only on what pods ask for. See docs/reference.md.
apiVersion: berth.dev/v1alpha1
kind: Policy
rules: []
