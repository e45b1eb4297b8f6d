apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The webhooks are applied apart, once berth is ready. See docs/install.md.
resources:
  - namespace.yaml
  - crd.yaml
  - rbac.yaml
  - guard.yaml
  - deployment.yaml
  - service.yaml
configMapGenerator:
  - name: berth-policy
    namespace: berth-system
    files: [berth.yaml]
    options:
      disableNameSuffixHash: true # berth reloads the files, so it needs no restart
images:
  - name: berth
    newName: berth # the image that you built and pushed
    newTag: 0.1.0
