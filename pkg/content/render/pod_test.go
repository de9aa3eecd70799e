package render_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/pkg/fault"
)

func decodePod(text string) *corev1.Pod {
	pod := &corev1.Pod{}
	if err := yaml.UnmarshalStrict([]byte(text), pod); err != nil {
		panic(err)
	}
	return pod
}

func examplePod() *corev1.Pod {
	return decodePod(`
metadata:
  name: web-1
  namespace: ns
  uid: uid-1
  resourceVersion: "5"
  labels: {app: web, apps.kubernetes.io/pod-index: "1", app.tier: ""}
  annotations: {Example.com/note: "two\nlines, \"é\""}
spec:
  nodeName: node1
  serviceAccountName: reader
  securityContext: {fsGroup: 7, runAsUser: 8}
  initContainers:
    - {name: init, resources: {limits: {cpu: 2}}}
  containers:
    - name: app
      image: unneeded
      env: [{name: A, value: unneeded}]
      resources:
        limits: {cpu: 1250m, memory: 100M, hugepages-2Mi: 4Mi, ephemeral-storage: 0}
        requests: {cpu: 1m, memory: 0}
      volumeMounts:
        - {name: v, mountPath: /secrets}
        - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
  volumes:
    - {name: v, csi: {driver: csi.keymount.dev, volumeAttributes: {secretName: unneeded}, nodePublishSecretRef: {name: passed}}}
    - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
    - {name: d, emptyDir: {}}
status: {message: unneeded}
`)
}

func podItem(fields string) string { return "- downwardAPI: {items: [{path: f, " + fields + "}]}" }

func TestPodFields(t *testing.T) {
	cases := map[string]outcome{}
	for path, want := range map[string]string{
		"metadata.name":                            "web-1",
		"metadata.namespace":                       "ns",
		"metadata.uid":                             "uid-1",
		"spec.nodeName":                            "node1",
		"spec.serviceAccountName":                  "reader",
		"metadata.labels":                          "app=\"web\"\napp.tier=\"\"\napps.kubernetes.io/pod-index=\"1\"",
		"metadata.annotations":                     `Example.com/note="two\nlines, \"é\""`,
		"metadata.labels['app']":                   "web",
		"metadata.labels['absent']":                "",
		"metadata.annotations['Example.com/note']": "two\nlines, \"é\"",
	} {
		cases[path] = outcome{podItem(`fieldRef: {apiVersion: v1, fieldPath: "` + path + `"}`), files{"f": want}}
	}
	for fields, want := range map[string]string{
		"app, resource: limits.cpu":                         "2",
		"app, resource: limits.cpu, divisor: 1m":            "1250",
		`app, resource: requests.cpu, divisor: "0"`:         "1",
		"app, resource: limits.memory":                      "100000000",
		"app, resource: limits.memory, divisor: 1Mi":        "96",
		"app, resource: limits.memory, divisor: 1Ei":        "1",
		"app, resource: requests.memory":                    "0",
		"app, resource: limits.hugepages-2Mi, divisor: 1Mi": "4",
		"init, resource: requests.cpu":                      "2",
		"init, resource: requests.ephemeral-storage":        "0",
	} {
		cases[fields] = outcome{podItem("resourceFieldRef: {containerName: " + fields + "}"), files{"f": want}}
	}
	checkOutcomes(t, cases)

	checkFailures(t, inputs(), map[string]failure{
		"unset limit": {podItem("resourceFieldRef: {containerName: init, resource: limits.memory}"), fault.Invalid, "set resources.limits.memory"},
		"zero limit":  {podItem("resourceFieldRef: {containerName: app, resource: limits.ephemeral-storage}"), fault.Invalid, "has no ephemeral-storage limit"},
		"container":   {podItem("resourceFieldRef: {containerName: ap, resource: limits.cpu}"), fault.Invalid, `has no container "ap"`},
	})
}
