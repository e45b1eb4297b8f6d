apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: vision}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {berth.dev/gang-size: "2"}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/train:1
          resources:
            limits: {nvidia.com/gpu: 8}
