apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: lobby, namespace: games}
spec:
  replicas: 9
  scheduling: Distributed
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      template:
        spec:
          nodeSelector: {pool: workers}
          containers:
            - name: server
              image: example.com/lobby:1
              resources:
                requests: {cpu: 500m, memory: 2Gi}
