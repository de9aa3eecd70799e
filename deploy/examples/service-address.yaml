# A Service's address as files, and in a config file. Unlike a container's variables, they follow a change of port.
#   kubectl exec service-address -- sh -c 'grep -H "" /db/host /db/ports/* /db/client.conf'
apiVersion: v1
kind: Service
metadata:
  name: orders-db
spec:
  selector: {app: orders-db}
  ports:
    - {name: sql, port: 5432}
---
apiVersion: v1
kind: Pod
metadata:
  name: service-address
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - {name: db, mountPath: /db}
  volumes:
    - name: db
      csi:
        driver: csi.keymount.dev
        readOnly: true
        volumeAttributes:
          sources: |
            - service: {name: orders-db}
            - file:
                path: client.conf
                template: |
                  host=${ORDERS_DB_SERVICE_HOST} port=${ORDERS_DB_SERVICE_PORT_SQL}
                envFrom:
                  - serviceRef: {name: orders-db}
