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
kind: Pod
metadata:
  name: all-in-one
  labels:
    track: stable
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
    # No container mounts this companion. It lets the node read what it names, so the pod needs no Role.
    - name: inputs
      projected:
        sources:
          - secret: {name: api}
          - configMap: {name: settings}
          - configMap: {name: overrides, optional: true}
