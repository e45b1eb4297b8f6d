# Your queues, for `kubectl apply -k`. These give each namespace its own. See docs/queues.md.
partitions:
  - name: default
    placementrules:
      - {name: tag, value: namespace, create: true}
    queues:
      - name: root
        submitacl: "*"
        adminacl: " system:masters,kubeadm:cluster-admins"
