# A Secret as variables, for a shell to read when it starts the application.
#   kubectl exec dotenv -- sh -c '. /env/app.env && echo "$API_TOKEN"'
apiVersion: v1
kind: Secret
metadata:
  name: app-env
stringData:
  API_TOKEN: it's $ecret
---
apiVersion: v1
kind: Pod
metadata:
  name: dotenv
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sh, -c, "set -a && . /env/app.env && exec sleep infinity"]
      volumeMounts:
        - {name: env, mountPath: /env}
  volumes:
    - name: env
      csi:
        driver: csi.keymount.dev
        readOnly: true
        volumeAttributes:
          sources: |
            - file:
                path: app.env
                format: dotenv
                envFrom:
                  - secretRef: {name: app-env}
    # No container mounts this companion. It lets the node read what it names, so the pod needs no Role.
    - name: inputs
      secret: {secretName: app-env}
