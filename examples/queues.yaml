partitions:
  - name: default
    placementrules:
      - name: provided                     # the queue that the pod asks for
      - name: user                         # or else one for each user, made on demand
        create: true
        parent: {name: fixed, value: users}
    queues:
      - name: root
        queues:
          - name: etl
            submitacl: " data-engineers"
            resources:
              guaranteed: {vcore: 40, memory: 160Gi}
              max: {vcore: 80, memory: 320Gi}
            limits:
              - users: ["*"]
                maxapplications: 5
          - name: ml
            submitacl: " researchers"
            resources:
              guaranteed: {vcore: 160}
          - name: users
            parent: true
            submitacl: "*"
            childtemplate:
              resources:
                max: {vcore: 8}
