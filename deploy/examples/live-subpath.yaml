# One file placed among the image's own in /etc. Unlike a built-in volume's subPath, it follows updates.
#   kubectl exec live-subpath -- cat /etc/app.conf
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-conf
data:
  app.conf: |
    workers = 4
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: live-subpath
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: live-subpath
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [app-conf]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: live-subpath
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: live-subpath}
subjects:
  - {kind: ServiceAccount, name: live-subpath}
---
apiVersion: v1
kind: Pod
metadata:
  name: live-subpath
spec:
  serviceAccountName: live-subpath
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - {name: conf, mountPath: /etc/app.conf, subPath: app.conf}
  volumes:
    - name: conf
      csi:
        driver: csi.keymount.dev
        readOnly: true
        volumeAttributes:
          configMapName: app-conf
