# A password file for libpq from two Secrets, owned by the pod's user with exactly the 0600 that libpq demands.
#   kubectl exec pgpass -- ls -lL /postgres
apiVersion: v1
kind: Secret
metadata:
  name: orders-db
stringData:
  password: "with:colon"
---
apiVersion: v1
kind: Secret
metadata:
  name: reports-db
stringData:
  password: example-password
---
apiVersion: v1
kind: Pod
metadata:
  name: pgpass
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - {name: postgres, mountPath: /postgres}
  volumes:
    - name: postgres
      csi:
        driver: csi.keymount.dev
        readOnly: true
        volumeAttributes:
          sources: |
            - file:
                path: pgpass
                mode: 0600
                user: 1000
                template: |
                  orders:5432:*:app:${ORDERS|pgpass}
                  reports:5432:*:app:${REPORTS|pgpass}
                env:
                  - name: ORDERS
                    valueFrom: {secretKeyRef: {name: orders-db, key: password}}
                  - name: REPORTS
                    valueFrom: {secretKeyRef: {name: reports-db, key: password}}
    # No container mounts this companion. It lets the node read what it names, so the pod needs no Role.
    - name: inputs
      projected:
        sources:
          - secret: {name: orders-db}
          - secret: {name: reports-db}
