kind: Secret
metadata: {name: db}
stringData: {password: hunter2}
---
kind: Secret
metadata: {name: encoded}
data: {password: hunter2}
---
kind: Secret
metadata: {name: unused}
data: {password: hunter2}
---
not: valid: yaml
---
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
        - name: web
          volumeMounts:
            - {name: sub-path, mountPath: /p, subPath: pasword}
      volumes:
        - name: writable
          csi:
            driver: csi.keymount.io
            readonly: true
            volumeAttributes:
              secretName: db
              optional: true
              defaultMode: 0400
        - name: misspelt
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              secretName: db
              item: "[{key: password, path: p}]"
        - name: inside
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              sources: |

                # A comment and a blank line count as lines.
                - secret:
                    name: db
                    items:
                      - {key: password, path: ../p}
                      - {key: password, path: q, mode: 400}
        - name: absent
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              sources: |
                - secret: {name: nowhere}
                - secret: {name: db, namespace: other}
                - secret: {name: db, items: [{key: username, path: u}]}
                - secret: {name: db-$(POD_NAME), optional: true}
        - name: bad-object
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes: {secretName: encoded}
        - name: sub-path
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes: {secretName: db}
        - name: outdented
          csi:
            driver: csi.keymount.dev
            readOnly: true
          volumeAttributes: {secretName: db}
