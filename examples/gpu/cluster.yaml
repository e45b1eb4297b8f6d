# A snapshot, cut down to the fields that berth reads. The speech team has borrowed every GPU.
apiVersion: v1
kind: List
items:
  - {kind: Namespace, metadata: {name: speech}}
  - {kind: Namespace, metadata: {name: vision}}
  - kind: Node
    metadata: {name: gpu-1}
    status: &node {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}}
  - kind: Node
    metadata: {name: gpu-2}
    status: *node
  - kind: Node
    metadata: {name: gpu-3}
    status: *node
  - kind: Pod
    metadata:
      name: sweep-1
      namespace: speech
      creationTimestamp: "2026-01-01T01:00:00Z"
      annotations: &admitted {berth.dev/user: sam, berth.dev/assigned-queue: root.speech, berth.dev/assigned-app: sweep}
    spec:
      nodeName: gpu-1
      containers: &containers [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]
  - kind: Pod
    metadata:
      name: sweep-2
      namespace: speech
      creationTimestamp: "2026-01-01T02:00:00Z"
      annotations: *admitted
    spec:
      nodeName: gpu-2
      containers: *containers
  - kind: Pod
    metadata:
      name: sweep-3
      namespace: speech
      creationTimestamp: "2026-01-01T03:00:00Z"
      annotations: *admitted
    spec:
      nodeName: gpu-3
      containers: *containers
