# One key of a Secret, at a path of your choice. The other key never reaches the pod.
#   kubectl exec selected-key -- cat /creds/testing/secret
apiVersion: v1
kind: Secret
metadata:
  name: debug-secret
stringData:
  username: admin
  password: not-for-this-pod
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: selected-key
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: selected-key
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [debug-secret]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: selected-key
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: selected-key}
subjects:
  - {kind: ServiceAccount, name: selected-key}
---
apiVersion: v1
kind: Pod
metadata:
  name: selected-key
spec:
  serviceAccountName: selected-key
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - {name: creds, mountPath: /creds}
  volumes:
    - name: creds
      csi:
        driver: csi.keymount.dev
        readOnly: true
        volumeAttributes:
          secretName: debug-secret
          items: |
            - key: username
              path: testing/secret
