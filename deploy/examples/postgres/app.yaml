# PostgreSQL and two clients, whose password is rotated with no failed login and no Role.
# One client reads a file for each login. The other has the password only in its environment.
#   sh rotate.sh app_b app_a
#   kubectl logs deployment/from-env
apiVersion: v1
kind: Secret
metadata:
  name: db
stringData:
  # One key holds both, since a client that read two files could get half of a rotation.
  url: postgresql://app_a:example-password@postgres/shop
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: from-file
spec:
  selector:
    matchLabels: {app: from-file}
  template:
    metadata:
      labels:
        app: from-file
        keymount.dev/live: "true"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers:
        - name: app
          image: postgres:15
          command: [sh, -c, 'while sleep 0.2; do psql "$(cat /db/url)" -Atc "select session_user"; done']
          env:
            - {name: PGAPPNAME, value: from-file}
          volumeMounts:
            - {name: db, mountPath: /db}
      volumes:
        - name: db
          secret: {secretName: db}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: from-env
spec:
  selector:
    matchLabels: {app: from-env}
  template:
    metadata:
      labels: {app: from-env}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers:
        - name: app
          image: postgres:15
          command: [sh, -c, 'while sleep 0.2; do psql "$DATABASE_URL" -Atc "select session_user"; done']
          env:
            - {name: PGAPPNAME, value: from-env}
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: db, key: url}
---
# A stand-in for your database. Its data goes with its pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: postgres
spec:
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers:
        - name: app
          image: postgres:15
          command:
            - sh
            - -ec
            - |
              initdb --no-sync --auth-local=trust --auth-host=scram-sha-256 --username=postgres
              echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
              # Both login roles act as "app", so it owns whatever either creates.
              postgres --single postgres <<END
              create role app
              create database shop owner app
              create role app_a login in role app password 'example-password'
              create role app_b login in role app
              alter role app_a set role app
              alter role app_b set role app
              END
              exec postgres -k /tmp -c listen_addresses='*' -c log_connections=on
          env:
            - {name: PGDATA, value: /tmp/data}
            - {name: PGHOST, value: /tmp}
            - {name: PGUSER, value: postgres}
          readinessProbe:
            exec:
              command: [pg_isready]
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app: postgres}
  ports:
    - port: 5432
