//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/cluster"
)

// keptLogs has a link to the log of every driver container that ever ran.
const keptLogs = "/var/log/keymount"

// marked makes a secret value that the leak search recognises.
func marked(value string) string { return leaks.marker + "-" + value }

// leakSearch looks for marked values and for ServiceAccount tokens.
type leakSearch struct {
	marker string
	// forms maps each spelling to what it gives away.
	forms map[string]string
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
	l := &leakSearch{marker: rand.Text(), forms: map[string]string{}}
	l.add("a secret value", l.marker)
	// Every token of a cluster starts with the same header.
	header, _, _ := strings.Cut(token, ".")
	l.add("a token", header)

	go func() {
		for ; ; time.Sleep(100 * time.Millisecond) {
			keepDriverLogs()
		}
	}()
	return l, os.MkdirAll(keptLogs, 0o700)
}

func (l *leakSearch) add(what, text string) {
	raw := []byte(text)
	l.forms[text] = what
	l.forms[hex.EncodeToString(raw)] = what + " in hex"
	l.forms[strings.Trim(fmt.Sprintf("%d", raw), "[]")] = what + " as a slice of bytes"
	// Base64 spells a text in one of three ways, and a dump in one of eight, by its offset.
	for offset := range 3 {
		l.forms[base64.StdEncoding.EncodeToString(raw[offset:][:(len(raw)-offset)/3*3])] = what + " in base64"
	}
	for offset := range 8 {
		l.forms[fmt.Sprintf("% x", raw[offset:][:8])] = what + " in a hex dump"
	}
}

// keepDriverLogs links the logs away before kubelet deletes them with their pod.
func keepDriverLogs() {
	logs, _ := filepath.Glob("/var/log/pods/" + cluster.DriverNamespace + "_*/*/*.log")
	for _, log := range logs {
		// This fails for a log that is linked already.
		_ = os.Link(log, filepath.Join(keptLogs, strings.ReplaceAll(log, "/", "_")))
	}
}

func (l *leakSearch) search(place string, content []byte) error {
	for form, what := range l.forms {
		if bytes.Contains(content, []byte(form)) {
			return fmt.Errorf("%s holds %s", place, what)
		}
	}
	return nil
}

// searchNode covers the driver's metrics, its logs, and the node's disk, which
// has the logs of kubelet and containerd. Each scene covers its own Events.
func (l *leakSearch) searchNode(ctx context.Context) error {
	metrics, err := admin.DriverMetrics(ctx)
	if logs, _ := os.ReadDir(keptLogs); len(logs) == 0 {
		return errors.New("found no log of the driver to search")
	}
	return errors.Join(err, l.search("/metrics", []byte(metrics)), l.searchFilesystem(keptLogs), l.searchFilesystem(admin.Dir))
}

// searchFilesystem stays on root's filesystem, and so out of the volumes.
func (l *leakSearch) searchFilesystem(root string) error {
	var top syscall.Stat_t
	if err := syscall.Stat(root, &top); err != nil {
		return err
	}
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		var content []byte
		switch {
		case err != nil:
		case info.Sys().(*syscall.Stat_t).Dev != top.Dev:
			if info.IsDir() {
				return filepath.SkipDir
			}
		case info.Mode().IsRegular():
			content, err = os.ReadFile(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // A pod is being deleted.
		}
		return errors.Join(err, l.search(path, content))
	})
}

func TestLeakSearchFindsEveryForm(t *testing.T) {
	s := parallel(t)
	for _, secret := range []string{marked("x"), s.kubectl("create", "token", account)} {
		for offset := range 16 {
			raw := []byte(strings.Repeat("-", offset) + secret)
			for _, form := range []string{string(raw), base64.StdEncoding.EncodeToString(raw), hex.EncodeToString(raw), hex.Dump(raw), fmt.Sprintf("%d", raw)} {
				dir := t.TempDir()
				require.NoError(t, os.WriteFile(filepath.Join(dir, "log"), []byte(form), 0o600))
				assert.ErrorContains(t, leaks.searchFilesystem(dir), "holds")
			}
		}
	}
}

// The search after the last test would miss a file that goes with its volume.
func TestNothingReachesTheDiskWhileMounted(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("1")})
	s.grant("db")
	p := s.start("app", volume("creds", data{"secretName": "db"}), mount("creds", "password", "/etc/password"))
	s.secret("db", data{"password": marked("2")})
	p.waitFile("/etc/password", marked("2"))
	assert.NoError(t, leaks.searchFilesystem(filepath.Join(admin.Dir, "kubelet")))
}
