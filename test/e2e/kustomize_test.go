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

// kustomization copies the example and the Component, and returns the example's directory.
func (s *scene) kustomization() string {
	s.Helper()
	dir := s.TempDir()
	for _, part := range []string{"kustomize-component", "examples/kustomize"} {
		require.NoError(s, os.CopyFS(filepath.Join(dir, part), os.DirFS(admin.Path("deploy/"+part))))
	}
	return filepath.Join(dir, "examples/kustomize")
}

// deploy applies what kustomize builds, and returns it.
func (s *scene) deploy(dir string) string {
	s.Helper()
	built, err := cluster.Run(s.Context(), "", "kustomize", "build", dir)
	require.NoError(s, err)
	require.NoError(s, admin.Apply(s.Context(), s.namespace, built))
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
	documents := []string{"apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: web}\n"}
	for _, k := range kinds {
		labels, podSpec := "{kind: "+k.kind+"}", everyNameAttribute("Always")
		if k.apiVersion == "batch/v1" {
			podSpec = everyNameAttribute("Never")
		}
		fill := strings.NewReplacer("POD", podSpec, "LABELS", labels, "TEMPLATE", "{metadata: {labels: "+labels+"}, spec: "+podSpec+"}")
		documents = append(documents, fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s, labels: %s}\nspec: %s\n",
			k.apiVersion, k.kind, strings.ToLower(k.kind), labels, fill.Replace(k.spec)))
	}
	workloads := strings.Join(documents, "---\n")
	grants, err := s.tryKeymount(workloads, "rbac", "-f", "-")
	require.NoError(t, err)
	dir := s.kustomization()
	s.editFile(dir+"/deployment.yaml", func(string) string { return workloads })
	s.editFile(dir+"/rbac.yaml", func(string) string { return grants })
	s.editFile(dir+"/kustomization.yaml", func(text string) string { return text + "namespace: " + s.namespace + "\n" })

	built := s.deploy(dir)
	s.kubectl("create", "job", "now", "--from", "cronjob/shop-cronjob")
	assert.Equal(t, 3*len(kinds), strings.Count(s.keymount(built, "render", "-f", "-"), ", volume "))
	for _, k := range kinds {
		got := s.readyWith("kind="+k.kind, nil).exec("cat", "/db/password", "/settings/host", "/numbered/delivered/password", "/numbered/configMapName9/host")
		assert.Equal(t, strings.Repeat("first-passworddb.shop", 2), got, k.kind)
	}
}

func TestKustomizeRolloutLeavesOldPodsTheirFiles(t *testing.T) {
	s := parallel(t)
	dir := s.kustomization()
	s.deploy(dir)
	old := s.readyWith("app=web", nil)

	// This holds the rollout at the point where both pods run.
	s.kubectl("patch", "deployment", "shop-web", "--patch", `{"spec": {"minReadySeconds": 500}}`)
	s.editFile(dir+"/kustomization.yaml", strings.NewReplacer("first-password", "second-password").Replace)
	s.deploy(dir)
	assert.Equal(t, "second-password", s.readyWith("app=web", old).exec("cat", "/config/db/password"))

	// The Role names only the new Secret now, which the old pod finds out at its next check.
	s.kubectl("label", "secret", "--all", "touched=true")
	old.event("VolumeStale", "shop-db-")
	assert.Equal(t, "first-password", old.exec("cat", "/config/db/password"))

	s.kubectl("patch", "deployment", "shop-web", "--patch", `{"spec": {"minReadySeconds": 0}}`)
	require.NoError(t, admin.WaitGone(t.Context(), s.namespace, old.name))
}
