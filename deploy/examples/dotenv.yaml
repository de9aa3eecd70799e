# A Secret as variables, for a shell to read when it starts the application.
#   kubectl exec dotenv -- sh -c '. /env/app.env && echo "$API_TOKEN"'
apiVersion: v1
kind: Secret
metadata:
  name: app-env
stringData:
  API_TOKEN: it's $ecret
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dotenv
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dotenv
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [app-env]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dotenv
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dotenv}
subjects:
  - {kind: ServiceAccount, name: dotenv}
---
apiVersion: v1
kind: Pod
metadata:
  name: dotenv
spec:
  serviceAccountName: dotenv
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sh, -c, "set -a && . /env/app.env && exec sleep infinity"]
      volumeMounts:
        - {name: env, mountPath: /env}
  volumes:
    - name: env
      csi:
        driver: csi.keymount.dev
        readOnly: true
        volumeAttributes:
          sources: |
            - file:
                path: app.env
                format: dotenv
                envFrom:
                  - secretRef: {name: app-env}
