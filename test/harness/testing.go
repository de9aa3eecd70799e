package harness

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Main is the TestMain of a package, one directory below test/, that runs the driver.
func Main(m *testing.M) { os.Exit(Isolate(m.Run)) }

// NewTestNode is NewNode for a test. At its end the test fails if the driver
// leaked a secret, raced, panicked or does not stop cleanly.
func NewTestNode(t *testing.T) *Node {
	t.Helper()
	// The test cache knows only the files that a test looks at, and the driver is built outside it.
	for _, sources := range []string{"../../cmd", "../../pkg"} {
		require.NoError(t, filepath.WalkDir(sources, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	n, err := NewNode()
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, n.CheckLeaks())
		if n.Driver != nil {
			assert.NoError(t, n.Stop())
		}
		log := n.Log()
		for _, sign := range []string{"WARNING: DATA RACE", "panic: ", "Observed a panic", "fatal error: "} {
			if at := bytes.Index(log, []byte(sign)); at >= 0 {
				t.Errorf("the driver reported:\n%s", log[at:min(len(log), at+8000)])
			}
		}
		if t.Failed() {
			t.Logf("the driver's log ends:\n%s", n.logTail())
		}
		assert.NoError(t, n.Close())
	})
	return n
}
