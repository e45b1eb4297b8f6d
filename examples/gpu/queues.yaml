partitions:
  - name: default
    placementrules:
      - {name: tag, value: namespace}   # each namespace has the queue of its name
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: vision
            resources:
              guaranteed: {nvidia.com/gpu: 16}
          - name: speech
            resources:
              guaranteed: {nvidia.com/gpu: 8}
