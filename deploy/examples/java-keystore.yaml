# A PKCS#12 keystore and truststore for Java, from a TLS Secret such as cert-manager writes. Both follow its renewal.
# To try it without one, first run:
#   openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=example -keyout tls.key -out tls.crt
#   kubectl create secret generic app-tls --type kubernetes.io/tls --from-file tls.key --from-file tls.crt --from-file ca.crt=tls.crt
# Then:
#   kubectl exec java-keystore -- cat /tls/keystore.p12 | openssl pkcs12 -passin pass:example-password -nokeys
apiVersion: v1
kind: Secret
metadata:
  name: keystore-password
stringData:
  password: example-password
---
apiVersion: v1
kind: Pod
metadata:
  name: java-keystore
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, infinity]
      volumeMounts:
        - {name: tls, mountPath: /tls}
  volumes:
    - name: tls
      csi:
        driver: csi.keymount.dev
        readOnly: true
        volumeAttributes:
          sources: |
            - keystore:
                path: keystore.p12
                alias: app
                cert: {secretKeyRef: {name: app-tls, key: tls.crt}}
                key: {secretKeyRef: {name: app-tls, key: tls.key}}
                password: {secretKeyRef: {name: keystore-password, key: password}}
            - keystore:
                path: truststore.p12
                ca:
                  - secretKeyRef: {name: app-tls, key: ca.crt}
    # No container mounts this companion. It lets the node read what it names, so the pod needs no Role.
    - name: inputs
      projected:
        sources:
          - secret: {name: app-tls}
          - secret: {name: keystore-password}
