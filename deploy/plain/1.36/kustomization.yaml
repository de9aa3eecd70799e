# deploy/plain for Kubernetes 1.36 and later: the driver reads as its node, and the label keymount.dev/live works.
# For `kubectl apply -k`. Name your own build of the driver in an overlay, or here:
#   kustomize edit set image localhost/keymount=REGISTRY/keymount:TAG
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - keymount.yaml
