image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: localhost/keymount
  # The chart's appVersion if empty.
  tag: ""
  # "sha256:..."; takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Kubelet's --root-dir, as a real path and not a link.
# MicroK8s: /var/snap/microk8s/common/var/lib/kubelet. k0s: /var/lib/k0s/kubelet.
kubeletDir: /var/lib/kubelet

# How the driver reads, as its node, the objects that a pod's spec names. Pods then need no grant.
nodeAccess:
  # Constrained impersonation of its own node, for reads only. "auto" is true from Kubernetes 1.36,
  # unless kubeconfig is set.
  impersonate: auto
  # For older clusters: the path of kubelet's own kubeconfig on each node.
  # kubeadm: /etc/kubernetes/kubelet.conf.
  kubeconfig: ""
  # Where the certificate or token files that it names are, if not in <kubeletDir>/pki.
  directories: []

# Namespaces whose pods need no grant: the driver's own account may read every Secret and
# ConfigMap there, for pods of the same namespace only. Each must exist before the install;
# an upgrade leaves out those that are gone.
trustedNamespaces: []

# Memory for all volumes and cached objects of one node, in Mi or Gi. One namespace gets at
# most half. The container's memory limit follows from it: twice the budget, plus 64Mi.
memoryBudget: 512Mi
requests:
  cpu: 10m
  memory: 64Mi

# On SELinux nodes, the label of every volume, such as system_u:object_r:container_file_t:s0.
selinuxContext: ""

# Have kubelet send tokens in the request's secrets field. Needs Kubernetes 1.35 on every node.
serviceAccountTokenInSecrets: false

# klog verbosity. No level logs a value or a token.
logLevel: 0

# The key of a taint that your new nodes start with, such as keymount.dev/starting. The driver
# removes it once it can mount volumes, and may change nothing else of any node. Needs Kubernetes 1.30.
startupTaint: ""

# Start without waiting for the pod network. Set apiServer too, unless the node itself can reach
# the "kubernetes" Service. Both ports must then be free on every node.
hostNetwork: false
ports:
  # Metrics and probes.
  http: 9808
  # For `keymount status` and `wait`, on loopback. With hostNetwork that is the node's loopback,
  # where any process of the node can read the names and versions of what its pods mount.
  status: 9809
# The API server's own address, in place of the "kubernetes" Service's. Its certificate must name the host.
apiServer:
  host: ""
  port: 443
# More environment variables for the driver, written as in a container, such as HTTPS_PROXY.
env: []
# More arguments for the driver; see `keymount-driver --help`.
extraArgs: []

priorityClassName: system-node-critical
resourceQuota:
  # GKE admits pods of a system- priority class outside kube-system only if a ResourceQuota
  # covers them. This one limits nothing.
  create: true
# A pod can mount a volume only on a node where the driver runs.
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podLabels: {}
podAnnotations: {}
# How many nodes are upgraded at once: a number or a percentage.
maxUnavailable: 10%

namespace:
  # Include the Namespace, labelled so that Pod Security admits the privileged driver.
  # For `helm template`; `helm install` needs its namespace beforehand.
  create: false

openshift:
  # Let the driver use the privileged SCC, and restricted pods use its volumes.
  enabled: false

# These two need the Prometheus Operator's resource definitions.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap with a dashboard, for Grafana's sidecar to find by its labels.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
