apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scaled-object.yaml]
patches:
  - target: {kind: Deployment, name: fraud-stream-scorer}
    patch: | # Or each apply would undo the scaling.
      - {op: remove, path: /spec/replicas}
