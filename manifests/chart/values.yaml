# No image is published: build the Dockerfile and push it.
image:
  repository: berth
  tag: "" # the chart's appVersion if empty; TAG@sha256:... pins a digest
  pullPolicy: IfNotPresent
imagePullSecrets: [] # such as [{name: my-registry}]

# Every replica answers admission, and the leader places pods.
replicas: 2
# Memory grows with the cluster's pods and nodes, so no limit suits everyone.
resources:
  requests: {cpu: 100m, memory: 256Mi}
podAnnotations: {}
podLabels: {}

# These four apply to the second scheduler too. Without a high priority, berth could be preempted.
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}

log:
  level: info
  format: text # or json

# berth.yaml; see docs/reference.md. Helm merges your map into this one, so set a key to null to
# drop it: `queues: null` turns queues off.
policy:
  apiVersion: berth.dev/v1alpha1
  kind: Policy
  queues:
    file: queues.yaml
    namespaceLabels:
      berth.dev/enforce: "true"
  rules: []

# The text of queues.yaml: --set-file queues=queues.yaml. This one gives each namespace its own queue,
# and lets the usual groups of administrators book the cluster.
queues: |
  partitions:
    - name: default
      placementrules:
        - {name: tag, value: namespace, create: true}
      queues:
        - name: root
          submitacl: "*"
          adminacl: " system:masters,kubeadm:cluster-admins"

# Other files that the policy names, as name: text. They go into a ConfigMap, so leave passwords out.
#   --set-file 'files.spark-defaults\.conf=spark-defaults.conf'
files: {}

webhooks:
  # Also send berth every other pod and workload, failing open after 2 s. Rules and queues need this
  # to reach plain pods outside the namespaces labelled berth.dev/enforce=true.
  allPods: false

# Lets berth read ConfigMaps in every namespace, to size Spark applications, and create the PodGroups
# of the built-in feature steps. A driver's ConfigMap can hold secrets.
sparkRbac: false

# For a scheduler that you configure yourself; see docs/install.md.
extender:
  enabled: false
  # With this or the second scheduler: spread pods without stopping them at the gate. It is quicker, but
  # chooses among a sample of the nodes, and a pod is not spread at all if the extender is never called.
  only: false

# Runs a stock kube-scheduler, berth-scheduler, with the extender. Admission gives it the pods that
# berth places.
secondScheduler:
  enabled: false
  image: "" # required: the kube-scheduler image of your cluster's version, with its tag
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# berth's own CA. Unused with cert-manager.
certificates:
  caLifetime: "" # 87600h if empty
  caOverlap: "" # 720h if empty: the time that you have to restart a scheduler when the CA is renewed

# Has cert-manager, which must be installed already, issue the certificates instead.
certManager:
  enabled: false

# A ServiceMonitor and alert rules. They need the Prometheus Operator.
monitoring:
  enabled: false
  labels: {} # those that your Prometheus selects by, such as {release: prometheus}
  interval: 30s
