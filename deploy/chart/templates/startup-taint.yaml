{{- with .Values.startupTaint }}
{{- if semverCompare "<1.30.0-0" $.Capabilities.KubeVersion.Version }}
{{- fail (printf "startupTaint needs Kubernetes 1.30, whose admission policies can confine the driver to its own node, and this is %s" $.Capabilities.KubeVersion.Version) }}
{{- end }}
{{- $metadata := dict "name" "keymount-startup-taint" "labels" (include "keymount.labels" $ | fromYaml) | dict "metadata" | toYaml }}
# RBAC can only allow every change to every node. This policy narrows that to one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: by-the-driver
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:keymount'
  variables:
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
  validations:
    # The API server takes the node's name from the token, which is bound to the driver's pod.
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
      message: the Keymount driver may change only the node that it runs on
      reason: Forbidden
    - expression: >-
        variables.after.spec.?taints.orValue([]) == variables.before.spec.?taints.orValue([]).filter(t, t.key != '{{ . }}')
      message: the Keymount driver may only remove the taint {{ . }}
      reason: Forbidden
    # Fields are compared without naming them, so that those of later releases are covered.
    {{- range $part, $except := dict "metadata" "managedFields" "spec" "taints" }}
    - expression: >-
        [variables.before.{{ $part }}, variables.after.{{ $part }}].all(side, side.all(field, field == '{{ $except }}' ||
          variables.before.{{ $part }}[?field] == variables.after.{{ $part }}[?field]))
      message: the Keymount driver may change nothing else in a node's {{ $part }}
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: keymount-startup-taint
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ $metadata }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keymount-startup-taint}
{{ include "keymount.subjects" $ }}
{{- end }}
