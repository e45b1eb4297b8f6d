# Parts of the objects that the feeder serves. Template::write fills in each ^key^.
node:
  apiVersion: v1
  kind: Node
  metadata:
    name: ^node^
    uid: ^uid^
    resourceVersion: ^version^
    creationTimestamp: &then "2025-03-01T08:00:00Z"
    labels:
      beta.kubernetes.io/arch: amd64
      beta.kubernetes.io/instance-type: m6i.16xlarge
      beta.kubernetes.io/os: linux
      berth.dev/rack: ^rack^
      eks.amazonaws.com/capacityType: ON_DEMAND
      eks.amazonaws.com/nodegroup: general-purpose-20250301080000
      eks.amazonaws.com/nodegroup-image: ami-0123456789abcdef0
      example.com/pool: general
      failure-domain.beta.kubernetes.io/region: eu-central-1
      failure-domain.beta.kubernetes.io/zone: ^zone^
      k8s.io/cloud-provider-aws: 5f3c1d9e7b2a48c6a0e4d8f1b3c5a7e9
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: ^node^
      kubernetes.io/os: linux
      node.kubernetes.io/instance-type: m6i.16xlarge
      topology.ebs.csi.aws.com/zone: ^zone^
      topology.kubernetes.io/region: eu-central-1
      topology.kubernetes.io/zone: ^zone^
    annotations:
      csi.volume.kubernetes.io/nodeid: '{"ebs.csi.aws.com":"i-0123456789abcdef0"}'
      node.alpha.kubernetes.io/ttl: "0"
      volumes.kubernetes.io/controller-managed-attach-detach: "true"
  spec: {providerID: "aws:///^zone^/i-0123456789abcdef0"}
  status:
    capacity: &room {cpu: "64", ephemeral-storage: 524275692Ki, hugepages-1Gi: "0", hugepages-2Mi: "0", memory: 259685876Ki, pods: "110"}
    allocatable: *room
    conditions:
      - {type: MemoryPressure, status: "False", lastHeartbeatTime: *then, lastTransitionTime: *then, reason: KubeletHasSufficientMemory, message: kubelet has sufficient memory available}
      - {type: DiskPressure, status: "False", lastHeartbeatTime: *then, lastTransitionTime: *then, reason: KubeletHasNoDiskPressure, message: kubelet has no disk pressure}
      - {type: PIDPressure, status: "False", lastHeartbeatTime: *then, lastTransitionTime: *then, reason: KubeletHasSufficientPID, message: kubelet has sufficient PID available}
      - {type: Ready, status: "True", lastHeartbeatTime: *then, lastTransitionTime: *then, reason: KubeletReady, message: kubelet is posting ready status}
    addresses:
      - {type: InternalIP, address: 192.0.2.1}
      - {type: InternalDNS, address: ^node^}
      - {type: Hostname, address: ^node^}
    daemonEndpoints: {kubeletEndpoint: {Port: 10250}}
    nodeInfo:
      machineID: ^uid^
      systemUUID: ^uid^
      bootID: ^uid^
      kernelVersion: 6.12.40-64.114.amzn2023.x86_64
      osImage: Amazon Linux 2023
      containerRuntimeVersion: containerd://2.1.4
      kubeletVersion: v1.34.3
      operatingSystem: linux
      architecture: amd64

# A node lists many of these.
image:
  names:
    - &digest registry.example.com/platform/service@sha256:9c1f4e7a2b5d8036c9f2e5a8b1d4079c3f6e9a2b5d8c1f4e7a0b3d6c9f2e5a81
    - &image registry.example.com/platform/service:2025.03.01-4f2a9c1
  sizeBytes: 187654321

# A pod of a Deployment or a DaemonSet.
service:
  apiVersion: v1
  kind: Pod
  metadata:
    generateName: ^owner^-
    labels:
      app.kubernetes.io/component: server
      app.kubernetes.io/instance: ^owner^
      app.kubernetes.io/managed-by: Helm
      app.kubernetes.io/name: checkout-service
      app.kubernetes.io/version: 2025.03.01
      pod-template-hash: 7c9d8f6b54
    annotations:
      checksum/config: 3b7e1a9c5d2f8046b3e7a1c9d5f2084b6e3a7c1d9f5b2e8046a3c7e1b9d5f208
      kubectl.kubernetes.io/restartedAt: *then
      prometheus.io/port: "9090"
      prometheus.io/scrape: "true"
  spec:
    volumes:
      - {name: config, configMap: {name: ^owner^-config, defaultMode: 420}}
      - {name: scratch, emptyDir: {}}
    containers:
      - name: server
        image: *image
        args: [--config=/etc/service/config.yaml, --port=8080]
        ports:
          - {name: http, containerPort: 8080, protocol: TCP}
          - {name: metrics, containerPort: 9090, protocol: TCP}
        env:
          - {name: LOG_LEVEL, value: info}
          - {name: REGION, value: eu-central-1}
          - {name: OTEL_SERVICE_NAME, value: ^owner^}
          - {name: OTEL_RESOURCE_ATTRIBUTES, value: "deployment.environment=production,service.namespace=^namespace^"}
          - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
          - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
          - {name: DATABASE_URL, valueFrom: {secretKeyRef: {name: ^owner^-database, key: url}}}
        resources: {limits: {memory: 1Gi}, requests: {cpu: 250m, memory: 512Mi}}
        volumeMounts:
          - {name: config, readOnly: true, mountPath: /etc/service}
          - {name: scratch, mountPath: /tmp}
        livenessProbe: &probe {httpGet: {path: /healthz, port: http, scheme: HTTP}, timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}
        readinessProbe: *probe
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        imagePullPolicy: IfNotPresent
        securityContext: {capabilities: {drop: [ALL]}, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    nodeSelector: {kubernetes.io/os: linux}
    serviceAccountName: checkout-service
    securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
    schedulerName: default-scheduler
    tolerations:
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority

# What the API server adds to every pod.
stored:
  metadata: {name: ^name^, namespace: ^namespace^, uid: ^uid^, resourceVersion: ^version^, generation: 1, creationTimestamp: *then}
  status: {phase: Pending, qosClass: Burstable}
tokenVolume:
  name: kube-api-access-x7k2p
  projected:
    defaultMode: 420
    sources:
      - serviceAccountToken: {expirationSeconds: 3607, path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}

# What berth has written on a pod that it spread, and on one that it queued.
spread:
  berth.dev/applied: spread
  berth.dev/released: nominated=^node^
  berth.dev/spread: Distributed
queued:
  berth.dev/assigned-app: ^app^
  berth.dev/assigned-queue: root.teams.^team^
  berth.dev/groups: '["^team^","engineering","system:authenticated"]'
  berth.dev/released: nominated=^node^
  berth.dev/user: ^team^-deployer@example.com

running:
  phase: Running
  conditions:
    - {type: PodReadyToStartContainers, status: "True", lastProbeTime: null, lastTransitionTime: *then}
    - {type: Initialized, status: "True", lastProbeTime: null, lastTransitionTime: *then}
    - {type: Ready, status: "True", lastProbeTime: null, lastTransitionTime: *then}
    - {type: ContainersReady, status: "True", lastProbeTime: null, lastTransitionTime: *then}
    - {type: PodScheduled, status: "True", lastProbeTime: null, lastTransitionTime: *then}
  hostIP: 192.0.2.1
  hostIPs: [{ip: 192.0.2.1}]
  podIP: 192.0.2.2
  podIPs: [{ip: 192.0.2.2}]
  startTime: *then
containerStatus:
  state: {running: {startedAt: *then}}
  lastState: {}
  ready: true
  started: true
  restartCount: 0
  image: *image
  imageID: *digest
  containerID: containerd://6d2a8e4c0b7f3915d6a2e8c4b0f7391d5a6e2c8b4f0d7a3915e6c2b8f4a0d739

terminating:
  metadata: {deletionTimestamp: "2099-01-01T00:00:00Z", deletionGracePeriodSeconds: 30}
