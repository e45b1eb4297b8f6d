apiVersion: v1
kind: Service
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
spec:
  selector:
    app.kubernetes.io/name: berth
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 9090, targetPort: metrics}
---
# For the scheduler: only the leader chooses nodes.
apiVersion: v1
kind: Service
metadata:
  name: berth-leader
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth-leader
spec:
  selector:
    app.kubernetes.io/name: berth
    berth.dev/leader: "true"
  ports:
    - {name: https, port: 443, targetPort: https}
