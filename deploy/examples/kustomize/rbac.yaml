---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keymount-web-69a020cda4
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
    resourceNames:
      - settings
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
    resourceNames:
      - db
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keymount-web-69a020cda4
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: keymount-web-69a020cda4
subjects:
  - kind: ServiceAccount
    name: web
