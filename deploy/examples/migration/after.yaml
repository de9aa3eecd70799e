# The workload of docs/migration.md: "keymount migrate" turns before.yaml into after.yaml.
apiVersion: v1
kind: Secret
metadata:
  name: db
stringData:
  username: app
  password: first-password
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  app.conf: |
    host = db.shop
  username: guest
---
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
      securityContext: {runAsUser: 1000, fsGroup: 2000}
      containers:
        - name: web
          image: busybox:1
          command: [sleep, infinity]
          volumeMounts:
            - {name: creds, mountPath: /app/creds}
            - {name: all, mountPath: /app/all}
            - {name: settings, mountPath: /app/app.conf, subPath: app.conf}
      volumes:
        - name: creds
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              secretName: db # rotated monthly
              defaultMode: "0400"
              items: |
                # The app needs no username.
                - key: password
                  path: db/password
        - name: settings
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              configMapName: settings
        - name: all
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              defaultMode: "0640"
              configMapName1: settings
              secretName1: db
              secretName2: extra
              sources: |
                - configMap:
                    nameFrom: configMapName1
                - secret:
                    nameFrom: secretName1 # its username wins
                    override: true
                - secret:
                    nameFrom: secretName2
                    optional: true
                    override: true
                - downwardAPI:
                    items:
                      - path: pod/namespace
                        fieldRef:
                          fieldPath: metadata.namespace
