apiVersion: v1
kind: Pod
metadata:
  name: etl-exec-1
  namespace: etl
  labels:
    spark-role: executor
    spark-app-selector: etl-1
    spark-exec-id: "1"
  annotations:
    berth.dev/racks: rack-1, rack-2
spec:
  containers:
    - name: executor
      image: apache/spark:4.1.1
      resources:
        requests: {cpu: "1", memory: 1408Mi}
