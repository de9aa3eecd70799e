apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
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
                - volume: {name: db, directory: db}
                - volume: {name: settings}
        # No container mounts these companions. Kustomize rewrites their names, and they need no Role.
        - name: db
          secret: {secretName: db}
        - name: settings
          configMap: {name: settings}
