apiVersion: v1
kind: ServiceAccount
{{ include "keymount.metadata" . }}
---
# No right of its own to any Secret or ConfigMap: the driver reads those as its node, or as the pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keymount
  labels:
    {{- include "keymount.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To tell a refusal from an API server that is still starting.
  - nonResourceURLs: [/readyz]
    verbs: [get]
  {{- if eq (include "keymount.nodeAccess" .) "impersonate" }}
  # Only the node that the driver's token is bound to, and only to read.
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: ["impersonate-on:associated-node:get", "impersonate-on:associated-node:list", "impersonate-on:associated-node:watch"]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keymount
  labels:
    {{- include "keymount.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keymount}
{{ include "keymount.subjects" . }}
