{{- if .Values.openshift.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "keymount.metadata" . }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "keymount.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keymount}
{{ include "keymount.subjects" . }}
{{- end }}
