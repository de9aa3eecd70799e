{{- $kubelet := clean .Values.kubeletDir -}}
{{- $pods := printf "%s/pods" $kubelet | quote -}}
{{- $plugin := printf "%s/plugins/csi.keymount.dev" $kubelet | quote -}}
{{- $registry := printf "%s/plugins_registry" $kubelet | quote -}}
{{- $nodeAccess := include "keymount.nodeAccess" . -}}
{{- $credentials := .Values.nodeAccess.directories | default (list (printf "%s/pki" $kubelet)) -}}
{{- if eq (int .Values.ports.http) (int .Values.ports.status) }}
{{- fail "ports.http and ports.status must differ" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "keymount.metadata" . }}
spec:
  selector:
    matchLabels:
      {{- include "keymount.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two drivers on one node would write to the same volumes.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "keymount.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: keymount
      enableServiceLinks: false
      # To find containers, whose subPath files it replaces and whose programs it reloads.
      hostPID: true
      {{- range $field := list "hostNetwork" "priorityClassName" "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- $tolerations := .Values.tolerations | default list }}
      {{- with .Values.startupTaint }}
      {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
      {{- end }}
      {{- with $tolerations }}
      {{- dict "tolerations" . | toYaml | nindent 6 }}
      {{- end }}
      containers:
        - name: driver
          image: {{ include "keymount.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --in-cluster
            - --node-name=$(NODE_NAME)
            - {{ printf "--kubelet-dir=%s" $kubelet | quote }}
            - --memory-budget={{ .Values.memoryBudget }}
            - --http-address=:{{ .Values.ports.http }}
            - --status-address=127.0.0.1:{{ .Values.ports.status }}
            - -v={{ .Values.logLevel }}
            {{- if eq $nodeAccess "impersonate" }}
            - --impersonate-node
            {{- else if $nodeAccess }}
            - {{ printf "--node-kubeconfig=%s" .Values.nodeAccess.kubeconfig | quote }}
            {{- end }}
            {{- with include "keymount.trustedNamespaces" . | fromJsonArray }}
            - --trusted-namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.startupTaint }}
            - --startup-taint={{ . }}
            {{- end }}
            {{- with .Values.selinuxContext }}
            - {{ printf "--selinux-context=%s" . | quote }}
            {{- end }}
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if .Values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host -}} }
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port -}} }
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.ports.http -}} }
            # Bound to loopback: from outside, only a port-forward reaches it.
            - {name: status, containerPort: {{ .Values.ports.status -}} }
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              {{- toYaml .Values.requests | nindent 14 }}
            limits:
              memory: {{ include "keymount.memoryLimit" . }}
          securityContext:
            # Kubernetes allows Bidirectional mount propagation only to a privileged container.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: pods
              mountPath: {{ $pods }}
              mountPropagation: Bidirectional
            # Holds the CSI socket, and the tmpfs of recovery state that outlives this pod.
            - name: plugin
              mountPath: {{ $plugin }}
              mountPropagation: Bidirectional
            - name: registry
              mountPath: {{ $registry }}
            {{- if eq $nodeAccess "kubeconfig" }}
            - {name: node-kubeconfig, mountPath: {{ quote .Values.nodeAccess.kubeconfig }}, readOnly: true}
            {{- range $i, $path := $credentials }}
            - {name: node-credentials-{{ $i }}, mountPath: {{ quote $path }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: pods
          hostPath: {path: {{ $pods }}, type: Directory}
        - name: plugin
          hostPath: {path: {{ $plugin }}, type: DirectoryOrCreate}
        - name: registry
          hostPath: {path: {{ $registry }}, type: Directory}
        {{- if eq $nodeAccess "kubeconfig" }}
        - name: node-kubeconfig
          hostPath: {path: {{ quote .Values.nodeAccess.kubeconfig }}, type: File}
        # Whole directories, because a rotation writes a new file.
        {{- range $i, $path := $credentials }}
        - name: node-credentials-{{ $i }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
        {{- end }}
