apiVersion: v1
kind: ServiceAccount
{{ include "keymount.metadata" . }}
---
# No right to any Secret or ConfigMap: the driver reads those as the pod that asks for them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keymount
  labels:
    {{- include "keymount.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keymount
  labels:
    {{- include "keymount.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keymount}
{{ include "keymount.subjects" . }}
