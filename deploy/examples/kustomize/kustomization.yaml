# Generated names, prefixed and hashed, reach the volume through its companions.
# Changing a literal rolls the Deployment, and "kubectl rollout undo" rolls it back.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: shop-
resources:
  - deployment.yaml
secretGenerator:
  - name: db
    literals:
      - password=first-password
configMapGenerator:
  - name: settings
    literals:
      - host=db.shop
