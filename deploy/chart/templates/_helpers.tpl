{{/* A cluster has one CSIDriver of a name, so one release, so its objects have a fixed name. */}}
{{- define "keymount.selector" -}}
app.kubernetes.io/name: keymount
{{- end }}

{{- define "keymount.labels" -}}
{{ include "keymount.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of an object in the release's namespace. More labels may follow it. */}}
{{- define "keymount.metadata" -}}
metadata:
  name: keymount
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "keymount.labels" . | nindent 4 }}
{{- end }}

{{- define "keymount.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: keymount
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "keymount.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/*
trustedNamespaces as JSON. An upgrade leaves out those that have been deleted, since no Role can be
made there. Where Helm cannot see the cluster, it finds no kube-system either, and all are kept.
*/}}
{{- define "keymount.trustedNamespaces" -}}
{{- $names := .Values.trustedNamespaces | default list }}
{{- if and $names .Release.IsUpgrade (lookup "v1" "Namespace" "" "kube-system") }}
{{- range $name := $names }}
{{- if ne (lookup "v1" "Namespace" "" $name | dig "status" "phase" "") "Active" }}
{{- $names = without $names $name }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* How the driver reads as its node: "kubeconfig", "impersonate", or nothing. */}}
{{- define "keymount.nodeAccess" -}}
{{- $impersonate := toString .Values.nodeAccess.impersonate }}
{{- if .Values.nodeAccess.kubeconfig }}
{{- if eq $impersonate "true" }}{{ fail "set only one of nodeAccess.impersonate and nodeAccess.kubeconfig" }}{{ end -}}
kubeconfig
{{- else if or (eq $impersonate "true") (and (eq $impersonate "auto") (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version)) -}}
impersonate
{{- end }}
{{- end }}

{{/* The pages of every volume are charged to the driver, and an update holds two generations. */}}
{{- define "keymount.memoryLimit" -}}
{{- $budget := .Values.memoryBudget }}
{{- $mebibytes := mul (regexFind "^[0-9]+" $budget) (ternary 1024 1 (hasSuffix "Gi" $budget)) }}
{{- add (mul 2 $mebibytes) 64 }}Mi
{{- end }}
