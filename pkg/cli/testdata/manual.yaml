# The objects that the manual's volumes name. A test appends one volume.
kind: List
items:
  - {kind: Secret, metadata: {name: debug-secret}, stringData: {username: admin, password: hunter2}}
  - {kind: Secret, metadata: {name: db}, stringData: {password: "a: b"}}
  - {kind: Secret, metadata: {name: db-0}, stringData: {password: zero}}
  - {kind: Secret, metadata: {name: wildcard, namespace: shared-certs}, stringData: {tls.crt: cert}}
  - {kind: Secret, metadata: {name: api}, stringData: {token: t}}
  - {kind: Secret, metadata: {name: app}, stringData: {KEY: k}}
  - {kind: ConfigMap, metadata: {name: defaults}, data: {level: info}}
  - {kind: ConfigMap, metadata: {name: settings}, data: {level: debug}}
  - {kind: ConfigMap, metadata: {name: db-settings}, data: {DB_HOST: db.shop}}
---
kind: StatefulSet
metadata: {name: s}
spec:
  template:
    spec:
      containers: [{name: c}]
      volumes:
