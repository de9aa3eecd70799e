# No grant at all: kubelet reads the Secret and hands it over. Updates wait for kubelet's next sync of the pod.
#   kubectl exec node-publish-secret -- cat /creds/token
apiVersion: v1
kind: Secret
metadata:
  name: webhook
stringData:
  token: example-token
  signing-key: not-for-this-pod
---
apiVersion: v1
kind: Pod
metadata:
  name: node-publish-secret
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
        nodePublishSecretRef: {name: webhook}
        volumeAttributes:
          sources: |
            - nodePublishSecret:
                items:
                  - {key: token, path: token}
