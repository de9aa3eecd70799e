# No grant at all, and instant updates, in a namespace that the chart's trustedNamespaces lists.
#   kubectl exec trusted-namespace -- cat /creds/password
apiVersion: v1
kind: Secret
metadata:
  name: cache
stringData:
  password: example-password
---
apiVersion: v1
kind: Pod
metadata:
  name: trusted-namespace
spec:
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
          secretName: cache
