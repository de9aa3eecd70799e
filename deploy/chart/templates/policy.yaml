{{- /* keymount migrate has the same rules, in pkg/cli/migrate/rules.go. TestPolicyAndMigrateAgree compares them. */}}
{{- if and (include "keymount.policyAPI" .) (or (include "keymount.nodeAccess" .) (include "keymount.trustedNamespaces" . | fromJsonArray)) }}
{{- include "keymount.policy" (dict "chart" . "name" "keymount" "operation" "CREATE") }}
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
{{- include "keymount.policy" (dict "chart" . "name" "keymount-reapply" "operation" "UPDATE") }}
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
{{- end }}
