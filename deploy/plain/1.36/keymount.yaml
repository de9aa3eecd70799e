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
  # Only the node that the driver's token is bound to, and only to read.
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: ["impersonate-on:associated-node:get", "impersonate-on:associated-node:list", "impersonate-on:associated-node:watch"]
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
            - --impersonate-node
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
# Source: keymount/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: keymount
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  # A pod that the policy cannot handle keeps kubelet's volumes.
  failurePolicy: Ignore
  # IfNeeded would run it twice for every pod. A volume that a webhook adds later stays kubelet's.
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    # The driver's own pods cannot wait for the driver.
    objectSelector:
      matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [keymount]}]
  # These are not matchConditions, for which the API server would convert the pod twice more.
  variables:
    - name: servable
      expression: >-
        has(object.spec.volumes) &&
        object.spec.?os.?name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows' &&
        !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()
    # A node may need such a pod before the driver can run, and a runtime class may be a sandbox.
    - name: needsOwnLabel
      expression: >-
        object.spec.?hostNetwork.orValue(false) || has(object.spec.runtimeClassName) ||
        object.spec.?priorityClassName.orValue('') in ['system-node-critical', 'system-cluster-critical']
    - name: names
      expression: object.spec.volumes.map(v, v.name)
    - name: skipped
      expression: object.metadata.?annotations[?'keymount.dev/skip'].orValue('').findAll('[^,\\s]+')
    # The mounts of each container.
    - name: mounts
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).map(c, has(c.volumeMounts), c.volumeMounts)
    - name: mounted
      expression: variables.mounts.map(list, list.map(m, m.name))
    # Only kubelet can resolve every subPathExpr.
    - name: computed
      expression: variables.mounts.map(list, list.map(m, has(m.subPathExpr), m.name))
    # A volume that is not projected has the shape of one source, and is checked as that.
    - name: sources
      expression: >-
        object.spec.volumes.map(v, !has(v.projected) ? [v] :
          has(v.projected.sources) && v.projected.sources != null ? v.projected.sources : [])
    # No container mounts a companion, so a copy of a converted pod stays as it is.
    - name: chosen
      expression: >-
        object.spec.volumes.transformList(i, v,
          !has(v.downwardAPI) && size(variables.sources[i]) <= 1024 && variables.sources[i].all(s,
            (has(s.secret) || has(s.configMap) || has(s.downwardAPI)) &&
            s.?secret.or(s.?configMap).or(s.?downwardAPI).value().?items.orValue([]).all(f,
              !f.path.matches(r'^(\./+)+\.\.') &&
              !(has(f.resourceFieldRef) && f.resourceFieldRef.resource.startsWith('limits.')) &&
              !(has(f.fieldRef) && f.fieldRef.fieldPath.matches(r"^metadata\.annotations($|\['kubernetes\.io/config\.)")))) &&
          !(v.name in variables.skipped) &&
          variables.mounted.exists(list, v.name in list) && !variables.computed.exists(list, v.name in list),
          {
            'index': string(i),
            'name': string(v.name),
            'companion': size(v.name) <= 56 && !(v.name + '-source' in variables.names)
              ? string(v.name) + '-source' : 'keymount-source-' + string(i)
          }
        ).filter(v, !(v.companion in variables.names))
    # Velero's file backup passes over built-in volumes, and would copy these.
    - name: excluded
      expression: >-
        (variables.chosen.map(v, v.name) +
          [string(object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue(''))].filter(old, old != '')).join(',')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.servable || variables.needsOwnLabel && !object.metadata.?labels[?'keymount.dev/live'].hasValue() ||
          size(variables.chosen) == 0 ? [] :
          variables.chosen.map(v, JSONPatch{op: 'replace', path: '/spec/volumes/' + v.index + '/name', value: v.companion}) +
          variables.chosen.map(v, JSONPatch{op: 'add', path: '/spec/volumes/-', value: Object.spec.volumes{
            name: v.name,
            csi: Object.spec.volumes.csi{driver: 'csi.keymount.dev', readOnly: true, volumeAttributes: {'from': v.companion}}
          }}) +
          [has(object.metadata.annotations)
            ? JSONPatch{op: 'add', path: '/metadata/annotations/backup.velero.io~1backup-volumes-excludes', value: variables.excluded}
            : JSONPatch{op: 'add', path: '/metadata/annotations', value: {'backup.velero.io/backup-volumes-excludes': variables.excluded}}]
---
# Source: keymount/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: keymount-reapply
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  # A pod that the policy cannot handle keeps kubelet's volumes.
  failurePolicy: Ignore
  # IfNeeded would run it twice for every pod. A volume that a webhook adds later stays kubelet's.
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    # The driver's own pods cannot wait for the driver.
    objectSelector:
      matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [keymount]}]
  # Applying a Pod's manifest again would put its built-in volumes back, and a pod's volumes cannot
  # change. If each still equals its companion, nothing was meant to change, so the pod keeps its own.
  matchConditions:
    - name: same-volumes-unconverted
      expression: >-
        has(object.spec.volumes) && has(oldObject.spec.volumes) && object.spec.volumes != oldObject.spec.volumes &&
        size(object.spec.volumes) == size(oldObject.spec.volumes) &&
        object.spec.volumes.all(v, v in oldObject.spec.volumes || oldObject.spec.volumes.exists(live,
          live.name == v.name && live.?csi.?driver.orValue('') == 'csi.keymount.dev' && oldObject.spec.volumes.exists(c,
            c.name == live.csi.?volumeAttributes.?from.orValue('') &&
            c.?secret == v.?secret && c.?configMap == v.?configMap && c.?projected == v.?projected)))
  variables:
    - name: names
      expression: object.spec.volumes.map(v, string(v.name))
  # Appends the old volumes in their order, then removes the new. From Kubernetes 1.37, a part of
  # oldObject cannot be a patch's value.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          oldObject.spec.volumes.map(v, v in object.spec.volumes
            ? JSONPatch{op: 'copy', from: '/spec/volumes/' + string(variables.names.indexOf(string(v.name))), path: '/spec/volumes/-'}
            : JSONPatch{op: 'add', path: '/spec/volumes/-', value: Object.spec.volumes{
                name: v.name,
                csi: Object.spec.volumes.csi{driver: 'csi.keymount.dev', readOnly: true, volumeAttributes: {'from': string(v.csi.volumeAttributes.from)}}
              }}) +
          variables.names.map(name, JSONPatch{op: 'remove', path: '/spec/volumes/0'})

---
# Source: keymount/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: keymount-namespace
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: keymount
  matchResources:
    namespaceSelector:
      matchLabels: {keymount.dev/live: "true"}
    objectSelector:
      matchExpressions: [{key: keymount.dev/live, operator: DoesNotExist}]
---
# Source: keymount/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: keymount-pod
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: keymount
  matchResources:
    objectSelector:
      matchLabels: {keymount.dev/live: "true"}
---
# Source: keymount/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: keymount-reapply-namespace
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: keymount-reapply
  matchResources:
    namespaceSelector:
      matchLabels: {keymount.dev/live: "true"}
    objectSelector:
      matchExpressions: [{key: keymount.dev/live, operator: DoesNotExist}]
---
# Source: keymount/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: keymount-reapply-pod
  labels:
    app.kubernetes.io/name: keymount
    app.kubernetes.io/instance: "keymount"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: keymount-reapply
  matchResources:
    objectSelector:
      matchLabels: {keymount.dev/live: "true"}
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
