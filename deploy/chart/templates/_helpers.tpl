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

{{/* The pages of every volume are charged to the driver, and an update holds two generations. */}}
{{- define "keymount.memoryLimit" -}}
{{- $budget := .Values.memoryBudget }}
{{- $mebibytes := mul (regexFind "^[0-9]+" $budget) (ternary 1024 1 (hasSuffix "Gi" $budget)) }}
{{- add (mul 2 $mebibytes) 64 }}Mi
{{- end }}
