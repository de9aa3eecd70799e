# Alertmanager takes a new configuration at once, with no reloader sidecar or Role.
# Prometheus works the same way, on port 9090 and with --web.enable-lifecycle.
# Edit the Secret, and then run this. It fails, and names the pod, if Alertmanager refuses the edit:
#   keymount wait secret/alertmanager
apiVersion: v1
kind: Secret
metadata:
  name: alertmanager
stringData:
  alertmanager.yml: |
    route: {receiver: day-shift}
    receivers: [{name: day-shift}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: alertmanager
spec:
  selector:
    matchLabels: {app: alertmanager}
  template:
    metadata:
      labels:
        app: alertmanager
        keymount.dev/live: "true"
      annotations:
        keymount.dev/reload: |
          - httpPost: {port: web, path: /-/reload}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      containers:
        - name: alertmanager
          image: prom/alertmanager:v0.25.0
          command:
            - alertmanager
            - --config.file=/config/alertmanager.yml
            - --storage.path=/data
            - --cluster.listen-address=
          ports:
            - {name: web, containerPort: 9093}
          readinessProbe:
            httpGet: {path: /-/ready, port: web}
            periodSeconds: 2
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          secret: {secretName: alertmanager}
        - name: data
          emptyDir: {}
