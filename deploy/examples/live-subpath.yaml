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
kind: Pod
metadata:
  name: live-subpath
spec:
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
        volumeAttributes: {from: conf-source}
    # No container mounts this companion. It lets the node read what it names, so the pod needs no Role.
    - name: conf-source
      configMap: {name: app-conf}
