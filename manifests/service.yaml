apiVersion: v1
kind: Service
metadata:
  name: berth
  namespace: berth-system
spec:
  selector:
    app.kubernetes.io/name: berth
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 9090, targetPort: metrics}
