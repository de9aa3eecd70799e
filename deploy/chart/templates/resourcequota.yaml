{{- if and .Values.resourceQuota.create (hasPrefix "system-" (toString .Values.priorityClassName)) (ne .Release.Namespace "kube-system") }}
# GKE refuses pods of this priority class in a namespace that has no quota for them.
apiVersion: v1
kind: ResourceQuota
{{ include "keymount.metadata" . }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
