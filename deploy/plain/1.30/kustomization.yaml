# deploy/plain for Kubernetes 1.30 to 1.35: a policy lets only the driver answer `keymount wait`.
# For `kubectl apply -k`. Name your own build of the driver in an overlay, or here:
#   kustomize edit set image localhost/keymount=REGISTRY/keymount:TAG
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - keymount.yaml
