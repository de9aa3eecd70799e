apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.keymount.dev
  labels:
    {{- include "keymount.labels" . | nindent 4 }}
    {{- if .Values.openshift.enabled }}
    security.openshift.io/csi-ephemeral-volume-profile: restricted
    {{- end }}
spec:
  attachRequired: false
  volumeLifecycleModes: [Ephemeral]
  # Makes kubelet overwrite any pod identity that a volume's attributes claim.
  podInfoOnMount: true
  # The driver sets owners itself, before files become visible.
  fsGroupPolicy: None
  # A republish is the only way to get a renewed token.
  requiresRepublish: true
  tokenRequests:
    - audience: ""
      expirationSeconds: 3600
  {{- if .Values.serviceAccountTokenInSecrets }}
  {{- if semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version }}
  {{- fail (printf "serviceAccountTokenInSecrets needs Kubernetes 1.35, and this is %s" .Capabilities.KubeVersion.Version) }}
  {{- end }}
  serviceAccountTokenInSecrets: true
  {{- end }}
