# A values.yaml filled in on the node from a Secret and a ConfigMap. It follows both, and no value needs quoting.
#   kubectl exec helm-values -- cat /config/values.yaml
apiVersion: v1
kind: Secret
metadata:
  name: db-credentials
stringData:
  DB_USERNAME: app
  DB_PASSWORD: "p@ss: #word"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: db-settings
data:
  DB_HOST: db.internal
---
apiVersion: v1
kind: Pod
metadata:
  name: helm-values
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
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
          sources: |
            - file:
                path: values.yaml
                template: |
                  db:
                    host: ${DB_HOST}
                    username: ${DB_USERNAME}
                    password: ${DB_PASSWORD}
                    url: postgres://${DB_USERNAME|url}:${DB_PASSWORD|url}@${DB_HOST}/app
                envFrom:
                  - secretRef: {name: db-credentials}
                  - configMapRef: {name: db-settings}
    # No container mounts this companion. It lets the node read what it names, so the pod needs no Role.
    - name: inputs
      projected:
        sources:
          - secret: {name: db-credentials}
          - configMap: {name: db-settings}
