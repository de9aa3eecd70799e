//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/cli/migrate"
	"github.com/keymount/keymount/test/cluster"
)

const aSecret = "secret: {secretName: db}"

// podWith is a pod's manifest, with more metadata and spec. Each volume is "NAME, SOURCE", and is mounted.
func podWith(metadata, spec string, volumes ...string) string {
	var mounts, declared []string
	for _, v := range volumes {
		name, _, _ := strings.Cut(v, ",")
		mounts, declared = append(mounts, fmt.Sprintf("{name: %s, mountPath: /%[1]s}", name)), append(declared, "{name: "+v+"}")
	}
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: p, %s}\nspec:\n  %s\n  serviceAccountName: %s\n  terminationGracePeriodSeconds: 1\n"+
		"  containers: [{name: c, image: %q, volumeMounts: [%s]}]\n  volumes: [%s]\n",
		metadata, spec, account, probeImage, strings.Join(mounts, ", "), strings.Join(declared, ", "))
}

// admit returns a pod as the API server would store it, with its volumes in order of name.
func (s *scene) admit(text string) *corev1.Pod {
	s.Helper()
	admitted, err := admin.CoreV1().Pods(s.namespace).Create(s.Context(), s.decodePod(text), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(s, err)
	return sortVolumes(admitted)
}

func (s *scene) decodePod(text string) (p *corev1.Pod) {
	s.Helper()
	require.NoError(s, yaml.UnmarshalStrict([]byte(text), &p))
	return p
}

func sortVolumes(p *corev1.Pod) *corev1.Pod {
	slices.SortFunc(p.Spec.Volumes, func(a, b corev1.Volume) int { return cmp.Compare(a.Name, b.Name) })
	return p
}

// converted lists a pod's Keymount volumes as NAME:COMPANION.
func converted(p *corev1.Pod) string {
	var names []string
	for _, v := range p.Spec.Volumes {
		if v.CSI != nil {
			names = append(names, v.Name+":"+v.CSI.VolumeAttributes["from"])
		}
	}
	return strings.Join(names, " ")
}

// needPolicy skips a test on the releases that have no MutatingAdmissionPolicy.
func needPolicy(t *testing.T) {
	t.Helper()
	server, err := admin.Discovery().ServerVersion()
	require.NoError(t, err)
	if version.MustParseGeneric(server.GitVersion).LessThan(version.MajorMinor(1, 34)) {
		t.Skip("the label needs Kubernetes 1.34")
	}
}

// makeLive labels the namespace, and waits until the API server acts on that.
func (s *scene) makeLive() {
	s.Helper()
	needPolicy(s.T)
	s.kubectl("label", "namespace", s.namespace, "keymount.dev/live=true")
	s.until(func() error {
		if converted(s.admit(podWith("", "", "v, "+aSecret))) == "" {
			return errors.New("the policy does not convert pods here")
		}
		return nil
	})
}

func TestPolicyAndMigrateAgree(t *testing.T) {
	s, unlabelled := parallel(t), newScene(t)
	s.makeLive()
	put(s, admin.NodeV1().RuntimeClasses(), &nodev1.RuntimeClass{ObjectMeta: named(s.namespace), Handler: "runc"})
	s.deleteAtEnd("runtimeclass", s.namespace)

	const (
		v, done = "v, " + aSecret, "v:v-source"
		own     = `labels: {keymount.dev/live: "true"}`
	)
	projected := func(sources string) string { return podWith("", "", "v, projected: {sources: ["+sources+"]}") }
	downward := func(item string) string { return projected("downwardAPI: {items: [{path: p, " + item + "}]}") }
	mounted := func(mounts string) string {
		return strings.Replace(podWith("", "", v), "{name: v, mountPath: /v}", mounts, 1)
	}
	convertV1, reapplyV1 := policyV1(t, "keymount"), policyV1(t, "keymount-reapply")
	long := strings.Repeat("n", 56)
	var many, manyDone []string
	for i := 100; i < 200; i++ {
		many, manyDone = append(many, fmt.Sprintf("v%d, %s", i, aSecret)), append(manyDone, fmt.Sprintf("v%d:v%[1]d-source", i))
	}
	for name, c := range map[string]struct{ pod, want string }{
		"each kind": {
			podWith("", "", v, "m, configMap: {name: m, defaultMode: 0755}", "p, projected: {sources: [secret: {name: db}, configMap: {name: m}]}",
				"d, downwardAPI: {}", "e, emptyDir: {}"),
			"m:m-source p:p-source " + done,
		},
		"a hundred volumes":     {podWith("", "", many...), strings.Join(manyDone, " ")},
		"no volume":             {podWith("", ""), ""},
		"no source":             {projected(""), done},
		"label false":           {podWith(`labels: {keymount.dev/live: "false"}`, "", v), ""},
		"label true":            {podWith(own, "", v), done},
		"skipped":               {podWith(`annotations: {keymount.dev/skip: " a, b ,vv"}`, "", "a, "+aSecret, "b, "+aSecret, v), done},
		"Velero's own list":     {podWith("annotations: {backup.velero.io/backup-volumes-excludes: cache}", "", v), done},
		"the driver":            {podWith(`labels: {app.kubernetes.io/name: keymount, keymount.dev/live: "true"}`, "", v), ""},
		"Windows":               {podWith(own, "os: {name: windows}", v), ""},
		"a Windows node":        {podWith(own, "nodeSelector: {kubernetes.io/os: windows}", v), ""},
		"hostNetwork":           {podWith("", "hostNetwork: true", v), ""},
		"hostNetwork, labelled": {podWith(own, "hostNetwork: true", v), done},
		"node-critical":         {podWith("", "priorityClassName: system-node-critical", v), ""},
		"cluster-critical":      {podWith("", "priorityClassName: system-cluster-critical", v), ""},
		"runtime class":         {podWith("", "runtimeClassName: "+s.namespace, v), ""},
		"runtime class, own":    {podWith(own, "runtimeClassName: "+s.namespace, v), done},
		"a token":               {projected("secret: {name: db}, serviceAccountToken: {path: t}"), ""},
		"an empty source":       {projected("{}"), ""},
		"too many sources":      {projected(strings.Repeat("secret: {name: db}, ", 1025)), ""},
		"a reserved path":       {podWith("", "", "v, secret: {secretName: db, items: [{key: k, path: ./..k}]}"), ""},
		"labels":                {downward("fieldRef: {fieldPath: metadata.labels}"), done},
		"all annotations":       {downward("fieldRef: {fieldPath: metadata.annotations}"), ""},
		"one annotation":        {downward(`fieldRef: {fieldPath: "metadata.annotations['a']"}`), done},
		"kubelet's annotation":  {downward(`fieldRef: {fieldPath: "metadata.annotations['kubernetes.io/config.seen']"}`), ""},
		"a request":             {downward("resourceFieldRef: {containerName: c, resource: requests.cpu}"), done},
		"a limit":               {downward("resourceFieldRef: {containerName: c, resource: limits.cpu}"), ""},
		"not mounted":           {mounted(""), ""},
		"subPath":               {mounted("{name: v, mountPath: /v, subPath: k}"), done},
		"subPathExpr":           {mounted("{name: v, mountPath: /v}, {name: v, mountPath: /w, subPathExpr: $(IP)}"), ""},
		"an init container":     {mounted("") + "  initContainers: [{name: i, image: i, volumeMounts: [{name: v, mountPath: /v}]}]\n", done},
		"long names": {
			podWith("", "", long+", "+aSecret, long+"a, "+aSecret, long+"-bbbbbb, "+aSecret),
			fmt.Sprintf("%s:%[1]s-source %[1]s-bbbbbb:keymount-source-2 %[1]sa:keymount-source-1", long),
		},
		"a name is taken":      {podWith("", "", v, "v-source, "+aSecret), "v:keymount-source-0 v-source:v-source-source"},
		"both names are taken": {podWith("", "", v, "v-source, emptyDir: {}", "keymount-source-0, emptyDir: {}"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			s, unlabelled := &scene{t, s.namespace}, &scene{t, unlabelled.namespace}
			admitted := s.admit(c.pod)
			assert.Equal(t, c.want, converted(admitted))
			if written := s.decodePod(c.pod); name != "label false" && name != "the driver" { // Selectors decide those.
				assert.Equal(t, c.want, converted(sortVolumes(convertV1(t, written, written))), "v1")
			}

			set, err := manifest.Parse("pod.yaml", []byte(c.pod), manifest.Options{})
			require.NoError(t, err)
			result, err := migrate.Run(set, cluster.DriverName)
			require.NoError(t, err)
			// In the labelled namespace this is a second pass, which must change nothing.
			for _, migrated := range []*corev1.Pod{unlabelled.admit(result.Text), s.admit(result.Text)} {
				assert.Equal(t, admitted.Spec, migrated.Spec)
				assert.Equal(t, admitted.Annotations, migrated.Annotations)
			}
		})
	}
	stored := s.admit(podWith("", "", v))
	reapplied := stored.DeepCopy()
	reapplied.Spec.Volumes[0].VolumeSource = stored.Spec.Volumes[1].VolumeSource
	assert.Equal(t, stored.Spec, reapplyV1(t, reapplied, stored).Spec, "v1")
	assert.Empty(t, converted(unlabelled.admit(podWith("", "", v))))
	assert.Equal(t, done, converted(unlabelled.admit(podWith(own, "", v))))
	assert.Equal(t, data{"backup.velero.io/backup-volumes-excludes": "v,w"}, s.admit(podWith("", "", v, "w, "+aSecret)).Annotations)
}

func TestAConvertedPodCanBeAppliedAgainAndCopied(t *testing.T) {
	s := parallel(t)
	s.makeLive()
	s.secret("db", data{"password": marked("first")})
	apply := func(text string, args ...string) error {
		_, err := cluster.Run(t.Context(), text, "kubectl", append([]string{"apply", "--namespace", s.namespace, "--filename", "-"}, args...)...)
		return err
	}
	for _, serverSide := range []string{"false", "true"} {
		text := strings.Replace(podWith("", "", "v, "+aSecret), "name: p,", "name: p-"+serverSide, 1)
		require.NoError(t, apply(text, "--server-side="+serverSide))
		require.NoError(t, apply(text, "--server-side="+serverSide))
		require.Error(t, apply(strings.Replace(text, "secretName: db", "secretName: other", 1), "--server-side="+serverSide), "a real change is still refused")
		s.ready("p-" + serverSide)
	}
	s.kubectl("debug", "p-true", "--copy-to", "copy", "--set-image", "*="+probeImage)
	copied := s.ready("copy")
	s.secret("db", data{"password": marked("second")})
	copied.waitFile("/v/password", marked("second"))
	assert.FileExists(t, copied.onNode("v", "password"))
}

func TestPolicyIsInstalledWhereItCanWork(t *testing.T) {
	t.Parallel()
	const beta = "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
	const kubeconfig, trusted = " --set=nodeAccess.kubeconfig=/kubelet.conf", " --set=trustedNamespaces={a}"
	for args, want := range map[string]string{
		"--kube-version=1.36.0":                        "v1 everywhere",
		"--kube-version=1.34.0 " + beta + kubeconfig:   "v1beta1 everywhere",
		"--kube-version=1.34.0 " + beta + trusted:      "v1beta1 in trusted namespaces",
		"--kube-version=1.34.0 " + beta:                "",
		"--kube-version=1.29.0" + kubeconfig + trusted: "",
	} {
		manifests, err := renderChart(t, strings.Fields(args)...)
		require.NoError(t, err)
		got := ""
		if before, _, found := strings.Cut(manifests, "\nkind: MutatingAdmissionPolicy\n"); found {
			got = before[strings.LastIndex(before, "/")+1:] + " everywhere"
		}
		if strings.Contains(manifests, `kubernetes.io/metadata.name, operator: In, values: ["a"]`) {
			got = strings.Replace(got, "everywhere", "in trusted namespaces", 1)
		}
		assert.Equal(t, want, got, args)
	}
}

func TestInstallNotesNameTheValueToSet(t *testing.T) {
	t.Parallel()
	notes, err := admin.Helm(t.Context(), "install", "notes", admin.Path("deploy/chart"), "--dry-run=server", "--take-ownership")
	require.NoError(t, err)
	assert.Contains(t, notes, "--set nodeAccess.kubeconfig=")
}
