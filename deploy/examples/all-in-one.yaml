# A Secret, a ConfigMap and the pod's own fields in one volume. `sources` reads like a projected volume's.
#   kubectl exec all-in-one -- cat /config/pod/labels
apiVersion: v1
kind: Secret
metadata:
  name: api
stringData:
  token: example-token
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  log-level: info
  region: north
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: all-in-one
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: all-in-one
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [api]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [settings, overrides]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: all-in-one
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: all-in-one}
subjects:
  - {kind: ServiceAccount, name: all-in-one}
---
apiVersion: v1
kind: Pod
metadata:
  name: all-in-one
  labels:
    track: stable
spec:
  serviceAccountName: all-in-one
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
            - secret:
                name: api
                items:
                  - {key: token, path: api/token, mode: 0400}
            - configMap: {name: settings, directory: settings}
            - configMap: {name: overrides, directory: settings, optional: true, override: true}
            - downwardAPI:
                items:
                  - {path: pod/labels, fieldRef: {fieldPath: metadata.labels}}
                  - {path: pod/node, fieldRef: {fieldPath: spec.nodeName}}
