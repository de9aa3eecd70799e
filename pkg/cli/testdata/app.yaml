apiVersion: v1
kind: Secret
metadata:
  name: db-3
  namespace: shop
data:
  password: b2xk
stringData:
  password: hunter2-three
---
apiVersion: v1
kind: Secret
metadata:
  name: db-4
  namespace: shop
stringData:
  password: hunter2-four
---
apiVersion: v1
kind: Secret
metadata:
  name: tls
  namespace: certs
stringData:
  tls.key: hunter2-key
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: shop
data:
  HOST: db.shop
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  namespace: shop
spec:
  replicas: 2
  ordinals:
    start: 3
  template:
    spec:
      serviceAccountName: db
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 2000
      containers:
        - name: db
          volumeMounts:
            - name: creds
              mountPath: /creds
      volumes:
        - name: creds
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              defaultMode: "0400"
              sources: |
                - secret: {name: tls, namespace: certs, directory: tls}
                - file:
                    path: pgpass
                    user: 999
                    template: ${HOST}:*:*:app:${password|pgpass}
                    envFrom:
                      - configMapRef: {name: settings}
                      - secretRef: {name: db-$(POD_ORDINAL)}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: backup
  namespace: shop
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: backup
              volumeMounts:
                - name: token
                  mountPath: /token
                - name: settings
                  mountPath: /token/settings
          volumes:
            - name: token
              csi:
                driver: csi.keymount.dev
                readOnly: true
                nodePublishSecretRef:
                  name: db-3
                volumeAttributes:
                  sources: |
                    - nodePublishSecret: {}
            - name: settings
              csi:
                driver: csi.keymount.dev
                readOnly: true
                volumeAttributes:
                  configMapName: settings
