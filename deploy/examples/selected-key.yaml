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
kind: Pod
metadata:
  name: selected-key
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
        volumeAttributes: {from: creds-source}
    # No container mounts this companion. It lets the node read what it names, so the pod needs no Role.
    - name: creds-source
      secret:
        secretName: debug-secret
        items:
          - {key: username, path: testing/secret}
