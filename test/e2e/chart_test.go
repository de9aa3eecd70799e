//go:build e2e

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/test/cluster"
)

func renderChart(t *testing.T, args ...string) (string, error) {
	return admin.Helm(t.Context(), append([]string{"template", cluster.Release, admin.Path("deploy/chart"), "--namespace", cluster.DriverNamespace}, args...)...)
}

func TestDriverCannotReadSecretsOrChangePods(t *testing.T) {
	s := parallel(t)
	rights := func(user string) []string {
		table := s.kubectl("auth", "can-i", "--list", "--no-headers", "--as", "system:serviceaccount:"+cluster.DriverNamespace+":"+user)
		return strings.Split(regexp.MustCompile(" +").ReplaceAllString(table, " "), "\n")
	}
	want := append(rights("anyone"), "pods [] [] [get list watch]", "services [] [] [get list watch]", " [/readyz] [] [get]", "events [] [] [create]")
	assert.ElementsMatch(t, want, rights("keymount"))
}

func TestChartOptionsAreValidForTheAPIServer(t *testing.T) {
	t.Parallel()
	_, err := renderChart(t, "--kube-version", "1.29.0", "--set", "startupTaint=a/b")
	require.ErrorContains(t, err, "needs Kubernetes 1.30")
	manifests, err := renderChart(t, "--kube-version", "1.35.0", "--set", "kubeletDir=/var/snap/microk8s/common/var/lib/kubelet/,memoryBudget=2Gi,maxUnavailable=3",
		"--set", "namespace.create=true,openshift.enabled=true,dashboard.enabled=true,podLabels.team=storage,imagePullSecrets[0].name=pull",
		"--set", "trustedNamespaces={default,trusted},image.digest=sha256:"+strings.Repeat("0", 64),
		"--set-literal", "selinuxContext=system_u:object_r:container_file_t:s0:c1,c2")
	require.NoError(t, err)
	for _, want := range []string{
		"memory: 4160Mi", `"/var/snap/microk8s/common/var/lib/kubelet/pods"`, "--trusted-namespaces=default,trusted",
		"--selinux-context=system_u:object_r:container_file_t:s0:c1,c2", "localhost/keymount@sha256:", "securitycontextconstraints",
	} {
		assert.Contains(t, manifests, want)
	}
	_, err = cluster.Run(t.Context(), manifests, "kubectl", "apply", "--dry-run=server", "--filename", "-")
	assert.NoError(t, err)
	_, err = admin.Kubectl(t.Context(), "apply", "--dry-run=server", "--kustomize", admin.Path("deploy/plain"))
	assert.NoError(t, err)
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{
		"trustedNamespace={a}", "trustedNamespaces=a", "trustedNamespaces={*}", "memoryBudget=512", "memoryBudget=1G",
		"kubeletDir=kubelet", `selinuxContext=a"b`, "maxUnavailable=0", "serviceAccountTokenInSecrets=true",
		"startupTaint=a/b:NoSchedule", "startupTaint=a'b", "apiServer.host=https://api", "apiServer.host=api:6443", "ports.http=0", "extraArgs={verbose}",
	} {
		name := setting[:strings.IndexAny(setting, ".=")]
		_, err := renderChart(t, "--kube-version", "1.34.0", "--set", setting)
		require.Error(t, err, setting)
		_, complaint, _ := strings.Cut(err.Error(), "Error: ")
		assert.Contains(t, complaint, name)
	}
	manifests, err := renderChart(t, "--kube-version", "1.35.0", "--set", "serviceAccountTokenInSecrets=true")
	require.NoError(t, err)
	assert.Contains(t, manifests, "serviceAccountTokenInSecrets: true")
}

func TestMonitoringUsesMetricsThatExist(t *testing.T) {
	s := parallel(t)
	// The counter of errors has no series before the first.
	s.create("broken", volume("v", nil)).refused()
	served, err := admin.DriverMetrics(t.Context())
	require.NoError(t, err)

	manifests, err := renderChart(t, "--show-only", "templates/monitoring.yaml",
		"--set", "podMonitor.enabled=true,prometheusRule.enabled=true,prometheusRule.labels.release=x,dashboard.enabled=true")
	require.NoError(t, err)
	used := regexp.MustCompile(`keymount_\w+`).FindAllString(manifests, -1)
	require.NotEmpty(t, used)
	for _, name := range used {
		assert.Regexp(t, "(?m)^"+name+"[ {]", served)
	}

	var rules, rendered struct{ Spec map[string]any }
	file, err := os.ReadFile(admin.Path("deploy/chart/files/alerts.yaml"))
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(file, &rules.Spec))
	for document := range strings.SplitSeq(manifests, "\n---") {
		if strings.Contains(document, "kind: PrometheusRule") {
			require.NoError(t, yaml.Unmarshal([]byte(document), &rendered))
		}
	}
	assert.Equal(t, rules, rendered, "the PrometheusRule holds the rules that promtool tests")
}
