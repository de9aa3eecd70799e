# Each replica of a StatefulSet mounts its own Secret. A companion cannot name it, so this needs a grant.
# The replicas share a ServiceAccount, whose token no container gets.
#   kubectl exec per-replica-1 -- cat /identity/password
apiVersion: v1
kind: Secret
metadata:
  name: member-0
stringData:
  password: first
---
apiVersion: v1
kind: Secret
metadata:
  name: member-1
stringData:
  password: second
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: per-replica
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: per-replica
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [member-0, member-1]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: per-replica
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: per-replica}
subjects:
  - {kind: ServiceAccount, name: per-replica}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: per-replica
spec:
  replicas: 2
  serviceName: per-replica
  selector:
    matchLabels: {app: per-replica}
  template:
    metadata:
      labels: {app: per-replica}
    spec:
      serviceAccountName: per-replica
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: busybox:1
          command: [sleep, infinity]
          volumeMounts:
            - {name: identity, mountPath: /identity}
      volumes:
        - name: identity
          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              secretName: member-$(POD_ORDINAL)
