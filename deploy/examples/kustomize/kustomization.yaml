# Generated names, prefixed and hashed, reach the volume and its Role.
# Changing a literal rolls the Deployment.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: shop-
components:
  - ../../kustomize-component
resources:
  - deployment.yaml
  - rbac.yaml # keymount rbac -f deployment.yaml > rbac.yaml
secretGenerator:
  - name: db
    literals:
      - password=first-password
configMapGenerator:
  - name: settings
    literals:
      - host=db.shop
