//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/test/cluster"
)

// kustomization returns a directory with the example's generators, the Component, and other workloads.
func (s *scene) kustomization(workloads string) string {
	s.Helper()
	dir := s.copyOf(admin.Path("deploy/examples/kustomize"))
	require.NoError(s, os.CopyFS(filepath.Join(dir, "component"), os.DirFS(admin.Path("deploy/kustomize-component"))))
	s.editFile(dir+"/deployment.yaml", func(string) string { return workloads })
	s.editFile(dir+"/kustomization.yaml", func(text string) string { return text + "components: [component]\n" })
	return dir
}

// deploy applies what kustomize builds, after its grants, and returns it.
func (s *scene) deploy(dir string) string {
	s.Helper()
	built, err := cluster.Run(s.Context(), "", "kustomize", "build", dir)
	require.NoError(s, err)
	require.NoError(s, admin.Apply(s.Context(), s.namespace, s.keymount(built, "rbac", "-f", "-")+"---\n"+built))
	return built
}

func (s *scene) editFile(name string, edit func(string) string) {
	s.Helper()
	text, err := os.ReadFile(name)
	require.NoError(s, err)
	require.NoError(s, os.WriteFile(name, []byte(edit(string(text))), 0o600))
}

// everyNameAttribute is a pod's spec that names the example's objects in every way that kustomize rewrites.
func everyNameAttribute(restartPolicy string) string {
	var mounts, volumes []string
	add := func(name, csi string) {
		mounts = append(mounts, fmt.Sprintf("{name: %s, mountPath: /%[1]s}", name))
		volumes = append(volumes, fmt.Sprintf("{name: %s, csi: {driver: %s, readOnly: true, %s}}", name, spec.DriverName, csi))
	}
	numbered, sources := "", "nodePublishSecret: {directory: delivered}"
	for _, object := range []struct {
		kind        spec.Kind
		field, name string
	}{{spec.Secret, "secret", "db"}, {spec.ConfigMap, "configMap", "settings"}} {
		attributes := spec.NameAttributes(object.kind)
		add(object.name, fmt.Sprintf("volumeAttributes: {%s: %s}", attributes[0], object.name))
		for _, attribute := range attributes[1:] {
			numbered += fmt.Sprintf("%s: %s, ", attribute, object.name)
			sources += fmt.Sprintf(", %s: {nameFrom: %s, directory: %[2]s}", object.field, attribute)
		}
	}
	add("numbered", fmt.Sprintf(`nodePublishSecretRef: {name: db}, volumeAttributes: {%ssources: "[%s]"}`, numbered, sources))
	return fmt.Sprintf("{serviceAccountName: web, restartPolicy: %s, terminationGracePeriodSeconds: 1, containers: [{name: app, image: %q, volumeMounts: [%s]}], volumes: [%s]}",
		restartPolicy, cluster.Busybox, strings.Join(mounts, ", "), strings.Join(volumes, ", "))
}

func TestKustomizeNamesReachEveryKind(t *testing.T) {
	s := parallel(t)
	kinds := []struct{ apiVersion, kind, spec string }{
		{"v1", "Pod", "POD"},
		{"apps/v1", "Deployment", "{selector: {matchLabels: LABELS}, template: TEMPLATE}"},
		{"apps/v1", "StatefulSet", "{selector: {matchLabels: LABELS}, serviceName: none, template: TEMPLATE}"},
		{"apps/v1", "DaemonSet", "{selector: {matchLabels: LABELS}, template: TEMPLATE}"},
		{"batch/v1", "Job", "{template: TEMPLATE}"},
		{"batch/v1", "CronJob", `{schedule: "@yearly", suspend: true, jobTemplate: {spec: {template: TEMPLATE}}}`},
	}
	documents := []string{"apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: web}\nautomountServiceAccountToken: false\n"}
	for _, k := range kinds {
		labels, podSpec := "{kind: "+k.kind+"}", everyNameAttribute("Always")
		if k.apiVersion == "batch/v1" {
			podSpec = everyNameAttribute("Never")
		}
		fill := strings.NewReplacer("POD", podSpec, "LABELS", labels, "TEMPLATE", "{metadata: {labels: "+labels+"}, spec: "+podSpec+"}")
		documents = append(documents, fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s, labels: %s}\nspec: %s\n",
			k.apiVersion, k.kind, strings.ToLower(k.kind), labels, fill.Replace(k.spec)))
	}
	built := s.deploy(s.kustomization(strings.Join(documents, "---\n")))
	s.kubectl("create", "job", "now", "--from", "cronjob/shop-cronjob")
	assert.Equal(t, 3*len(kinds), strings.Count(s.keymount(built, "render", "-f", "-"), ", volume "))
	for _, k := range kinds {
		got := s.readyWith("kind="+k.kind, nil).exec("cat", "/db/password", "/settings/host", "/numbered/delivered/password", "/numbered/configMapName9/host")
		assert.Equal(t, strings.Repeat("first-passworddb.shop", 2), got, k.kind)
	}
}
