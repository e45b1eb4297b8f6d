{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: berth-self-signed
  namespace: berth-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-issuer
  namespace: berth-system
spec:
  secretName: berth-issuer
  isCA: true
  commonName: berth-issuer
  duration: 87600h
  # cert-manager has no overlap of CAs. With the same key, old and new verify the same certificates.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: berth-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: berth
  namespace: berth-system
spec:
  ca:
    secretName: berth-issuer
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-tls
  namespace: berth-system
spec:
  secretName: berth-tls
  commonName: berth.berth-system.svc
  dnsNames: [berth.berth-system.svc, berth-leader.berth-system.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: berth}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-scheduler-tls
  namespace: berth-system
spec:
  secretName: berth-scheduler-tls
  commonName: berth-scheduler
  # Longer than the default 90 days, since with kubeadm it is copied by hand.
  duration: 8760h
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: berth}
{{- end }}
