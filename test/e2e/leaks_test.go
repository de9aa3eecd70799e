//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/leak"
)

// keptLogs has a link to the log of every driver container that ever ran.
const keptLogs = "/var/log/keymount"

// marked makes a secret value that the leak search recognises.
func marked(value string) string { return leaks.marker + "-" + value }

// leakSearch looks for marked values and for ServiceAccount tokens.
type leakSearch struct {
	leak.Search
	marker string
}

func newLeakSearch(ctx context.Context) (*leakSearch, error) {
	var token string
	err := cluster.Until(ctx, func() (err error) {
		token, err = admin.Kubectl(ctx, "create", "token", "default")
		return err
	})
	if err != nil {
		return nil, err
	}
	// Every token of a cluster starts with the same header.
	header, _, _ := strings.Cut(token, ".")
	marker := rand.Text()

	go func() {
		for ; ; time.Sleep(100 * time.Millisecond) {
			keepDriverLogs()
		}
	}()
	return &leakSearch{leak.For(marker, header), marker}, os.MkdirAll(keptLogs, 0o700)
}

// keepDriverLogs links the logs away before kubelet deletes them with their pod.
func keepDriverLogs() {
	logs, _ := filepath.Glob("/var/log/pods/" + cluster.DriverNamespace + "_*/*/*.log")
	for _, log := range logs {
		// This fails for a log that is linked already.
		_ = os.Link(log, filepath.Join(keptLogs, strings.ReplaceAll(log, "/", "_")))
	}
}

// searchNode covers the driver's metrics, its logs, and the node's disk, which
// has the logs of kubelet and containerd. Each scene covers its own Events.
func (l *leakSearch) searchNode(ctx context.Context) error {
	metrics, err := admin.DriverMetrics(ctx)
	if logs, _ := os.ReadDir(keptLogs); len(logs) == 0 {
		return errors.New("found no log of the driver to search")
	}
	return errors.Join(err, l.In("/metrics", []byte(metrics)), l.OnDisk(keptLogs), l.OnDisk(admin.Dir))
}

func TestLeakSearchKnowsTheClustersTokens(t *testing.T) {
	assert.Error(t, leaks.In("a token", []byte(parallel(t).kubectl("create", "token", account))))
}

// The search after the last test would miss a file that goes with its volume.
func TestNothingReachesTheDiskWhileMounted(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("1")})
	s.grant("db")
	p := s.start("app", volume("creds", data{"secretName": "db"}), mount("creds", "password", "/etc/password"))
	s.secret("db", data{"password": marked("2")})
	p.waitFile("/etc/password", marked("2"))
	assert.NoError(t, leaks.OnDisk(filepath.Join(admin.Dir, "kubelet")))
}
