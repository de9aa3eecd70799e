apiVersion: v2
name: keymount
description: A CSI node driver that mounts selected keys of Secrets and ConfigMaps, and follows their changes at once
type: application
version: 0.2.0
appVersion: 0.2.0
# The first release in which kubelet always hands the pod's fsGroup to the driver.
kubeVersion: ">=1.26.0-0"
keywords: [csi, secrets, storage]
annotations:
  licenses: Apache-2.0
