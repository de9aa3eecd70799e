{{/* The API version of MutatingAdmissionPolicy, or nothing if the cluster does not serve it. */}}
{{- define "keymount.policyAPI" -}}
{{- if semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- end }}
{{- end }}

{{/* A policy's two bindings, and the policy as far as which pods it sees. The rest of its spec follows. */}}
{{- define "keymount.policy" }}
{{- range $labelled := list "namespace" "pod" }}
---
apiVersion: {{ include "keymount.policyAPI" $.chart }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $.name }}-{{ $labelled }}
  labels:
    {{- include "keymount.labels" $.chart | nindent 4 }}
spec:
  policyName: {{ $.name }}
  matchResources:
    {{- if eq $labelled "namespace" }}
    namespaceSelector:
      matchLabels: {keymount.dev/live: "true"}
    objectSelector:
      matchExpressions: [{key: keymount.dev/live, operator: DoesNotExist}]
    {{- else }}
    objectSelector:
      matchLabels: {keymount.dev/live: "true"}
    {{- end }}
{{- end }}
---
apiVersion: {{ include "keymount.policyAPI" .chart }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels:
    {{- include "keymount.labels" .chart | nindent 4 }}
spec:
  # A pod that the policy cannot handle keeps kubelet's volumes.
  failurePolicy: Ignore
  # IfNeeded would run it twice for every pod. A volume that a webhook adds later stays kubelet's.
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [{{ .operation }}]}
    # The driver's own pods cannot wait for the driver.
    objectSelector:
      matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [keymount]}]
    {{- if not (include "keymount.nodeAccess" .chart) }}
    # Elsewhere, a converted pod would need a grant.
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ include "keymount.trustedNamespaces" .chart }}}]
    {{- end }}
{{- end }}
