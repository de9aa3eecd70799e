# A key and its certificate as one PEM file, as HAProxy wants it, from a Secret in another namespace.
# The grant lives in the Secret's namespace.
#   kubectl exec --namespace example-web joined-pem -- cat /tls/site.pem
apiVersion: v1
kind: Namespace
metadata:
  name: example-certs
---
apiVersion: v1
kind: Namespace
metadata:
  name: example-web
---
apiVersion: v1
kind: Secret
metadata:
  name: wildcard
  namespace: example-certs
stringData:
  tls.key: |
    (the key)
  tls.crt: |
    (the certificate)
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: joined-pem
  namespace: example-web
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: joined-pem
  namespace: example-certs
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [wildcard]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: joined-pem
  namespace: example-certs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: joined-pem}
subjects:
  - {kind: ServiceAccount, name: joined-pem, namespace: example-web}
---
apiVersion: v1
kind: Pod
metadata:
  name: joined-pem
  namespace: example-web
spec:
  serviceAccountName: joined-pem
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
            - file:
                path: site.pem
                mode: 0400
                template: |
                  ${tls.key|trim}
                  ${tls.crt|trim}
                envFrom:
                  - secretRef: {name: wildcard, namespace: example-certs}
