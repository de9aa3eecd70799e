{{- range include "keymount.trustedNamespaces" . | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keymount-trusted
  namespace: {{ quote . }}
  labels:
    {{- include "keymount.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keymount-trusted
  namespace: {{ quote . }}
  labels:
    {{- include "keymount.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keymount-trusted}
{{ include "keymount.subjects" $ }}
{{- end }}
