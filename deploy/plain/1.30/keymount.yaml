# Generated from deploy/chart by "make generate". Do not edit.
---
# Source: keymount/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "keymount-system"
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged

---
# Source: keymount/templates/resourcequota.yaml
# GKE refuses pods of this priority class in a namespace that has no quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: keymount
  namespace: "keymount-system"
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}

---
# Source: keymount/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: keymount
  namespace: "keymount-system"
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
---
# Source: keymount/templates/rbac.yaml
# No right of its own to any Secret or ConfigMap: the driver reads those as its node, or as the pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keymount
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To tell a refusal from an API server that is still starting.
  - nonResourceURLs: [/readyz]
    verbs: [get]
---
# Source: keymount/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keymount
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keymount}
subjects:
  - kind: ServiceAccount
    name: keymount
    namespace: "keymount-system"

---
# Source: keymount/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: keymount
  namespace: "keymount-system"
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: keymount
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two drivers on one node would write to the same volumes.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: keymount
        app.kubernetes.io/name: keymount
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: keymount
      enableServiceLinks: false
      # To find containers, whose subPath files it replaces and whose programs it reloads.
      hostPID: true
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      containers:
        - name: driver
          image: "localhost/keymount:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - --in-cluster
            - --node-name=$(NODE_NAME)
            - "--kubelet-dir=/var/lib/kubelet"
            - --memory-budget=512Mi
            - --http-address=:9808
            - --status-address=127.0.0.1:9809
            - -v=0
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: http, containerPort: 9808}
            # Bound to loopback: from outside, only a port-forward reaches it.
            - {name: status, containerPort: 9809}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 1088Mi
          securityContext:
            # Kubernetes allows Bidirectional mount propagation only to a privileged container.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: pods
              mountPath: "/var/lib/kubelet/pods"
              mountPropagation: Bidirectional
            # Holds the CSI socket, and the tmpfs of recovery state that outlives this pod.
            - name: plugin
              mountPath: "/var/lib/kubelet/plugins/csi.keymount.dev"
              mountPropagation: Bidirectional
            - name: registry
              mountPath: "/var/lib/kubelet/plugins_registry"
      volumes:
        - name: pods
          hostPath: {path: "/var/lib/kubelet/pods", type: Directory}
        - name: plugin
          hostPath: {path: "/var/lib/kubelet/plugins/csi.keymount.dev", type: DirectoryOrCreate}
        - name: registry
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}

---
# Source: keymount/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.keymount.dev
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  attachRequired: false
  volumeLifecycleModes: [Ephemeral]
  # Makes kubelet overwrite any pod identity that a volume's attributes claim.
  podInfoOnMount: true
  # The driver sets owners itself, before files become visible.
  fsGroupPolicy: None
  # A republish is the only way to get a renewed token.
  requiresRepublish: true
  tokenRequests:
    - audience: ""
      expirationSeconds: 3600

---
# Source: keymount/templates/answers.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keymount-answers
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["", events.k8s.io], apiVersions: [v1], resources: [events], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: is-an-answer
      expression: has(object.reason) && object.reason == 'VolumeReport' && has(object.metadata.annotations) && 'keymount.dev/report' in object.metadata.annotations
  validations:
    - expression: request.userInfo.username == 'system:serviceaccount:keymount-system:keymount'
      message: only Keymount's driver may write a VolumeReport Event
---
# Source: keymount/templates/answers.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keymount-answers
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: keymount-answers
  validationActions: [Deny]
