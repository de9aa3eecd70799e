{{- /* keymount wait believes these Events, and many workloads may write Events. */}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keymount-answers
  labels:
    {{- include "keymount.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["", events.k8s.io], apiVersions: [v1], resources: [events], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: is-an-answer
      expression: has(object.reason) && object.reason == 'VolumeReport' && has(object.metadata.annotations) && 'keymount.dev/report' in object.metadata.annotations
  validations:
    - expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:keymount'
      message: only Keymount's driver may write a VolumeReport Event
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keymount-answers
  labels:
    {{- include "keymount.labels" . | nindent 4 }}
spec:
  policyName: keymount-answers
  validationActions: [Deny]
{{- end }}
