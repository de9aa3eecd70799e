apiVersion: v1
kind: ServiceAccount
metadata:
  name: web
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: busybox:1
          command: [sleep, infinity]
          volumeMounts:
            - {name: config, mountPath: /config}
      volumes:
        - name: config
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              # Kustomize rewrites these, but no name inside "sources".
              secretName1: db
              configMapName1: settings
              sources: |
                - secret: {nameFrom: secretName1, directory: db}
                - configMap: {nameFrom: configMapName1}
