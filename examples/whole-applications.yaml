apiVersion: berth.dev/v1alpha1
kind: Policy
queues:
  file: queues.yaml
  namespaceLabels: {berth.dev/enforce: "true"}
rules:
  - name: spark
    spark:
      file: spark-defaults.conf
    # A driver starts only when its executors fit too.
    wholeApplication: {}
