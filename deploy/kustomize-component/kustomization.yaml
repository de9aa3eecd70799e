# Tells kustomize where a Keymount volume names a Secret or ConfigMap, so that
# those names get the same prefix, suffix and hash as the objects.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - name-references.yaml
