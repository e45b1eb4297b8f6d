# A snapshot, cut down to the fields that berth reads.
apiVersion: v1
kind: List
items:
  - kind: Namespace
    metadata: {name: etl}
  - kind: Namespace
    metadata: {name: payments, labels: {example.com/regulated: "true"}}
  - kind: Node
    metadata:
      name: node-1
      labels:
        kubernetes.io/hostname: node-1
        kubernetes.io/os: linux
        topology.kubernetes.io/zone: zone-a
        berth.dev/rack: rack-1
    status:
      allocatable: {cpu: "64", memory: 256Gi, pods: "110"}
  - kind: Node
    metadata:
      name: node-2
      labels:
        kubernetes.io/hostname: node-2
        kubernetes.io/os: linux
        topology.kubernetes.io/zone: zone-a
        berth.dev/rack: rack-1
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - kind: Node
    metadata:
      name: node-3
      labels:
        kubernetes.io/hostname: node-3
        kubernetes.io/os: linux
        topology.kubernetes.io/zone: zone-a
        berth.dev/rack: rack-2
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - kind: Node
    metadata:
      name: node-4
      labels:
        kubernetes.io/hostname: node-4
        kubernetes.io/os: linux
        topology.kubernetes.io/zone: zone-a
        berth.dev/rack: rack-2
    status:
      allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
  - kind: Node
    metadata:
      name: node-5
      labels:
        kubernetes.io/hostname: node-5
        kubernetes.io/os: linux
        topology.kubernetes.io/zone: zone-b
        berth.dev/rack: rack-3
    status:
      allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
  - kind: Node
    metadata:
      name: node-6
      labels:
        kubernetes.io/hostname: node-6
        kubernetes.io/os: linux
        topology.kubernetes.io/zone: zone-b
        berth.dev/rack: rack-3
    status:
      allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  - kind: Pod
    metadata: {name: warehouse, namespace: etl}
    spec:
      nodeName: node-2
      containers:
        - name: main
          resources:
            requests: {cpu: "6", memory: 16Gi}
