# An ordinary workload, which reads its Secret at the start and at each SIGHUP.
# In a namespace labelled keymount.dev/live=true, it learns of a rotation at once.
apiVersion: v1
kind: Secret
metadata:
  name: hello
stringData:
  word: first
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
      annotations:
        keymount.dev/reload: |
          - {container: app, signal: HUP}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: busybox:1
          command:
            - sh
            - -c
            - |
              load() { echo "using $(cat /creds/word)"; }
              trap load HUP
              load
              sleep infinity &
              while true; do wait; done
          volumeMounts:
            - {name: creds, mountPath: /creds}
      volumes:
        - name: creds
          secret: {secretName: hello}
