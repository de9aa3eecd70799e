{{- if .Values.unset }}
An empty document comes first.
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-db
data:
  password: {{ b64enc "overridden" }}
  binary: /wD+
stringData:
  password: "0123 #x"
  since: 2001-02-03
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
  namespace: {{ .Release.Namespace }}
data:
  on: "a key that YAML 1.1 reads as true"
  folded: >
    two
    lines
binaryData:
  logo: iVBORw==
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}
  labels: {release: {{ .Release.Name }}}
spec:
  serviceAccountName: app
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext: {fsGroup: 2000}
  containers:
    - name: app
      image: localhost/probe:1
      resources:
        limits: {memory: 64Mi}
      volumeMounts:
        - {name: config, mountPath: /config}
  volumes:
    - name: config
      csi:
        driver: csi.keymount.dev
        readOnly: true
        volumeAttributes:
          defaultMode: "0400"
          sources: |
            - secret: {name: {{ .Release.Name }}-db, directory: db}
            - configMap: {name: {{ .Release.Name }}-settings}
            - downwardAPI:
                items:
                  - {path: pod/labels, fieldRef: {fieldPath: metadata.labels}}
                  - {path: pod/memory, resourceFieldRef: {containerName: app, resource: requests.memory}}
            - file:
                path: values.yaml
                user: 999
                template: "password: ${password}"
                envFrom: [secretRef: {name: {{ .Release.Name }}-db}]
