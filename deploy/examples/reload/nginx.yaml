# nginx serves a renewed certificate at once, with no restart, sidecar or Role.
# Create the Secret first, or let cert-manager keep it:
#   openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=web -keyout tls.key -out tls.crt
#   kubectl create secret tls web-tls --key tls.key --cert tls.crt --dry-run=client -o yaml | kubectl apply -f -
# Run both again to rotate it, and then:
#   keymount wait secret/web-tls
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-conf
data:
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    error_log stderr notice;
    events {}
    http {
      access_log off;
      client_body_temp_path /tmp/body;
      proxy_temp_path /tmp/proxy;
      fastcgi_temp_path /tmp/fastcgi;
      scgi_temp_path /tmp/scgi;
      uwsgi_temp_path /tmp/uwsgi;
      server {
        listen 8443 ssl;
        ssl_certificate /tls/tls.crt;
        ssl_certificate_key /tls/tls.key;
        return 200 "hello\n";
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels:
        app: web
        keymount.dev/live: "true"
      annotations:
        keymount.dev/reload: |
          - {container: nginx, signal: HUP}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      securityContext: {runAsUser: 1000, runAsGroup: 1000}
      containers:
        - name: nginx
          image: nginx:1
          command: [nginx, -c, /conf/nginx.conf]
          readinessProbe:
            tcpSocket: {port: 8443}
            periodSeconds: 2
          volumeMounts:
            - {name: conf, mountPath: /conf}
            - {name: tls, mountPath: /tls}
      volumes:
        - name: conf
          configMap: {name: web-conf}
        - name: tls
          secret: {secretName: web-tls}
