//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/cluster"
)

func TestDeletedPodsLeaveNothing(t *testing.T) {
	s := alone(t)
	const count = 8
	// Fewer than one per pod: connections come and go with probes and scrapes.
	goroutines := s.metric("go_goroutines") + count - 1
	var names []string
	for i := range count {
		names = append(names, fmt.Sprint("app", i))
		s.secret(names[i], data{"password": marked("1")})
	}
	s.configMap("shared", data{"host": "db"})
	s.grant(append(names, "shared")...)
	var pods []*pod
	for _, name := range names {
		pods = append(pods, s.create(name, volume("own", data{"secretName": name}), volume("shared", data{"configMapName": "shared"}), mount("own", "password", "/etc/password")))
	}
	for _, name := range names {
		s.ready(name)
	}
	assert.EqualValues(t, 2*count, s.metric("keymount_volumes"))
	assert.EqualValues(t, count+1, s.metric("keymount_watches"), "one for each object")

	s.kubectl("delete", "pods", "--all")
	s.waitMetric("keymount_volumes", 0)
	s.waitMetric("keymount_watches", 0)
	s.waitMetric("keymount_budget_used_bytes", 0)
	s.waitMetric("go_goroutines", goroutines)
	for _, p := range pods {
		assert.Empty(t, p.mounts())
	}
	records, err := os.ReadDir(cluster.KubeletDir + "/plugins/" + cluster.DriverName + "/state")
	require.NoError(t, err)
	assert.Empty(t, records)
}

func TestPodStatusChangeCausesNoRender(t *testing.T) {
	s := alone(t)
	p := s.start("app", volume("pod", data{"sources": "- downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}"}))
	renders := s.metric("keymount_renders_total")

	for i := range 5 {
		s.kubectl("patch", "pod", "app", "--subresource=status", "--patch", fmt.Sprintf(`{"status": {"conditions": [{"type": "Step%d", "status": "True"}]}}`, i))
	}
	// This arrives on the same watch, after those.
	s.kubectl("label", "pod", "app", "tier=web")
	p.waitFile("/pod/labels", `tier="web"`)
	assert.Equal(t, renders+1, s.metric("keymount_renders_total"))
}

func TestUnrelatedSecretsCostNoMemory(t *testing.T) {
	s := alone(t)
	s.secret("db", data{"password": marked("1")})
	s.grant("db")
	p := s.start("app", volume("creds", data{"secretName": "db"}))
	resident := s.metric("process_resident_memory_bytes")

	const count, size = 8000, 2048
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error {
			secret := &corev1.Secret{ObjectMeta: named(fmt.Sprint("unrelated", i)), StringData: data{"key": strings.Repeat("x", size)}}
			_, err := admin.CoreV1().Secrets(s.namespace).Create(t.Context(), secret, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(t, group.Wait())
	s.secret("db", data{"password": marked("2")})
	p.waitFile("/creds/password", marked("2"))

	grown := s.metric("process_resident_memory_bytes") - resident
	t.Logf("resident memory grew by %.0f KiB, from %.0f KiB", grown/1024, resident/1024)
	assert.Less(t, grown, float64(count*size/2))
}
