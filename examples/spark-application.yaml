apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: daily, namespace: analytics}
spec:
  type: Scala
  mode: cluster
  sparkVersion: 4.1.1
  image: apache/spark:4.1.1
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples.jar
  driver:
    cores: 1
    memory: 2g
    annotations: {berth.dev/queue: etl}
  executor: {instances: 4, cores: 2, memory: 4g}
