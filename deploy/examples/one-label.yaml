# An ordinary pod. One label, here or on its namespace, makes its volumes follow updates at once, subPath too.
#   kubectl exec one-label -- cat /creds/password /etc/app.conf
apiVersion: v1
kind: Secret
metadata:
  name: orders
stringData:
  password: example-password
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders
data:
  app.conf: |
    workers = 4
---
apiVersion: v1
kind: Pod
metadata:
  name: one-label
  labels:
    keymount.dev/live: "true"
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - {name: creds, mountPath: /creds}
        - {name: conf, mountPath: /etc/app.conf, subPath: app.conf}
  volumes:
    - name: creds
      secret: {secretName: orders}
    - name: conf
      configMap: {name: orders}
