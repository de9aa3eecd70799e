{{- define "restricted" -}}
image: localhost/probe:1
securityContext:
  runAsUser: 1000
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: db
stringData:
  password: first
  admin-password: unselected
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  app.conf: workers = 4
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  annotations:
    reloader.stakater.com/auto: {{ .Values.reloader | default "false" | quote }}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
      annotations:
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          {{- include "restricted" . | nindent 10 }}
          volumeMounts:
            - {name: creds, mountPath: /creds}
            - {name: settings, mountPath: /etc/app.conf, subPath: app.conf}
      volumes:
        - name: creds
          secret:
            secretName: db
            items: [{key: password, path: password}]
        - name: settings
          configMap: {name: settings}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: scripts
  annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-weight: "-1"}
data:
  prepare: |
    #!/bin/sh
    grep ' /scripts ' /proc/mounts
---
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: prepare
          {{- include "restricted" . | nindent 10 }}
          command: [/scripts/prepare]
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
      volumes:
        - name: scripts
          configMap: {name: scripts, defaultMode: 0755}
