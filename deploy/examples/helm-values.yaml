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
kind: ServiceAccount
metadata:
  name: helm-values
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: helm-values
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [db-credentials]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [db-settings]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: helm-values
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: helm-values}
subjects:
  - {kind: ServiceAccount, name: helm-values}
---
apiVersion: v1
kind: Pod
metadata:
  name: helm-values
spec:
  serviceAccountName: helm-values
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
