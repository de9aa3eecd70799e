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
          secret:
            secretName: db # rotated monthly
            defaultMode: 0400
            items:
              # The app needs no username.
              - key: password
                path: db/password
        - name: settings
          configMap: {name: settings}
        - name: all
          projected:
            defaultMode: 416
            sources:
              - configMap:
                  name: settings
              - secret:
                  name: db # its username wins
              - secret:
                  name: extra
                  optional: true
              - downwardAPI:
                  items:
                    - path: pod/namespace
                      fieldRef: {fieldPath: metadata.namespace}
