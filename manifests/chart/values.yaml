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

# The port that the API server calls, and the one for probes and metrics. A private GKE cluster
# reaches pods only on 443 and 10250.
ports:
  https: 8443
  metrics: 9090
# For an API server that cannot reach pods, as on EKS with a custom CNI. The ports must be free on the nodes.
hostNetwork: false
dnsPolicy: "" # Kubernetes' default if empty
# Pods may not call the webhook unless they are in kube-system, berth-system or one of these. Add the
# namespace of any tunnel's agent through which the API server calls.
trustedNamespaces: []

# These five apply to the second scheduler and the hooks too. Set an ID to null to leave it out.
# On OpenShift, which assigns its own, these defaults are left out.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
# Without a high priority, berth could be preempted.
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
    # Empty means berth.dev/enforce: "true". Your own labels replace that, and null means every namespace.
    namespaceLabels: {}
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

# Other files that the policy names, as name: text. All the policy's files go into a Secret.
#   --set-file 'files.spark-defaults\.conf=spark-defaults.conf'
files: {}

webhooks:
  # berth is sent the pods that its policy matches, whatever this says. This sends it every other pod
  # and workload too, failing open after 2 s, which only adds warnings of misplaced keys.
  allPods: false

# Lets berth ask autoscalers for nodes for the pods at its gate, with pods in the namespace berth-placeholders.
placeholders: true

# For feature steps: lets berth read ConfigMaps in every namespace, and create the PodGroups of the built-in
# ones. A driver's ConfigMap can hold secrets. A rule with wholeApplication gets its rights without this.
sparkRbac: false

# For a scheduler that you configure yourself; see docs/install.md.
extender:
  enabled: false
  # With this or the second scheduler: spread pods without stopping them at the gate. It is quicker, but
  # chooses among a sample of the nodes, and a pod is not spread at all if the extender is never called.
  only: false

# Runs a stock kube-scheduler, berth-scheduler, with the extender. Admission gives it the pods that
# berth gates or places.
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

# A ServiceMonitor and alert rules, which need the Prometheus Operator, and a Grafana dashboard.
monitoring:
  enabled: false
  labels: {} # those that your Prometheus selects by, such as {release: prometheus}
  interval: 30s
