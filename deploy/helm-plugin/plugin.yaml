# Converts a chart's volumes as Helm installs it. keymount must be on the PATH.
#   helm plugin install deploy/helm-plugin
#   helm install NAME CHART --post-renderer keymount
apiVersion: v1
type: postrenderer/v1
name: keymount
version: 0.2.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: keymount
      args: [migrate, --filename, "-"]
