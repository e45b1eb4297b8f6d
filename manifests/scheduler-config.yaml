# A file for kube-scheduler's --config, not an object to apply. See docs/install.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  # A scheduler on the host's network cannot resolve Service names; use the Service's IP there.
  - urlPrefix: https://berth-leader.berth-system.svc
    filterVerb: filter
    # Without this, the scheduler evicts pods from nodes that the filter then refuses.
    preemptVerb: preempt
    nodeCacheCapable: true
    # If true, a pod is bound anywhere while berth is down.
    ignorable: false
    # Admission marks the pods that need berth. The others never wait for it.
    managedResources:
      - name: berth.dev/managed
    enableHTTPS: true
    tlsConfig:
      serverName: berth.berth-system.svc
      caFile: /etc/kubernetes/berth/ca.crt
      certFile: /etc/kubernetes/berth/scheduler.crt
      keyFile: /etc/kubernetes/berth/scheduler.key
