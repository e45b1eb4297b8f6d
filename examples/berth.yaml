apiVersion: berth.dev/v1alpha1
kind: Policy
queues:
  file: queues.yaml
  namespaceLabels: {berth.dev/enforce: "true"}
  preemption: Audit
rules:
  # Every Spark driver and executor gets the settings of this file.
  - name: spark
    spark:
      file: spark-defaults.conf

  # Pods of regulated namespaces stay in one zone, whatever else they ask for.
  - name: residency
    match:
      namespaceLabels: {example.com/regulated: "true"}
    enforce: true
    set:
      nodeSelector: {topology.kubernetes.io/zone: zone-a}
