apiVersion: berth.dev/v1alpha1
kind: Policy
queues:
  file: queues.yaml
  preemption: Audit
