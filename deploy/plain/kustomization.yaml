# For `kubectl apply -k`. Name your own build of the driver in an overlay, or here:
#   kustomize edit set image localhost/keymount=REGISTRY/keymount:TAG
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - keymount.yaml
