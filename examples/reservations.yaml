# berth plan -f examples/reservations.yaml --capacity cpu=100,memory=400Gi
# All three repeat daily from their first dates. The third is refused on purpose.
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata: {name: nightly}
spec:
  arrival: "2026-01-05T00:00:00Z"
  deadline: "2026-01-05T06:00:00Z"
  interpreter: Order
  repeat: {every: 24h}
  stages:
    - {name: extract, count: 40, gang: 20, duration: 1h, resources: {cpu: 2, memory: 8Gi}}
    - {name: train, count: 20, gang: 20, duration: 2h, resources: {cpu: 4, memory: 16Gi}}
---
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata: {name: report}
spec:
  arrival: "2026-01-05T00:00:00Z"
  deadline: "2026-01-05T06:00:00Z"
  direction: Late
  repeat: {every: 24h}
  stages:
    - {name: render, count: 10, duration: 30m, resources: {cpu: 2, memory: 2Gi}}
---
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata: {name: too-much}
spec:
  arrival: "2026-01-05T00:00:00Z"
  deadline: "2026-01-05T06:00:00Z"
  repeat: {every: 24h}
  stages:
    - {name: all, count: 90, gang: 90, duration: 4h, resources: {cpu: 1}}
