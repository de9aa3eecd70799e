package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/harness"
)

// numbered is the value of one version in a series. Its length varies.
func numbered(version int) string {
	return fmt.Sprintf("%s%d %s", harness.Marker, version, strings.Repeat("x", version*37%200))
}

// numberOf is the inverse of numbered, and fails on a torn or foreign value.
func numberOf(t require.TestingT, value string) (version int) {
	_, err := fmt.Sscanf(value, harness.Marker+"%d", &version)
	require.NoError(t, err, "%q", value)
	require.Equal(t, numbered(version), value)
	return version
}

// repeat calls do with 1, 2, ... in the background until stop is called, which returns the last number.
func repeat(t *testing.T, pause time.Duration, do func(int)) (stop func() int) {
	t.Helper()
	quit, done := make(chan struct{}, 1), make(chan struct{})
	last := 0
	go func() {
		defer close(done)
		for {
			last++
			do(last)
			select {
			case <-quit:
				return
			case <-time.After(pause):
			}
		}
	}()
	stop = func() int {
		select {
		case quit <- struct{}{}:
		default:
		}
		<-done
		return last
	}
	t.Cleanup(func() { stop() })
	return stop
}

// rotateDB keeps changing the Secret "db", which exists when it returns.
func (n *node) rotateDB(pause time.Duration) (stop func() int) {
	n.secret("db", password(numbered(0)))
	return repeat(n.t, pause, func(i int) { n.secret("db", password(numbered(i))) })
}

func TestNewPodGetsTheRecreatedSecretDespiteAStalledWatch(t *testing.T) {
	n := newNode(t)
	first := n.running(fromDB())
	n.awaitWatches(1)
	n.API.StallWatches()
	n.deleteSecret("db")
	n.pod("between", fromDB()).refused(`Secret "default/db"`)
	n.secret("db", password(v2))
	n.pod("second", fromDB()).publish().holds(password(v2))

	n.heal()
	first.reaches(password(v2))
}

func TestRapidUpdatesDoNotStarveARunningPod(t *testing.T) {
	n := newNode(t)
	stop := n.rotateDB(5 * time.Millisecond)
	v := n.pod("app", fromDB()).publish()
	n.API.Slow(100 * time.Millisecond) // Every check is overtaken.

	seen, advances := 0, 0
	for deadline := time.Now().Add(harness.Patience); advances < 10; time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "only %d versions arrived", advances)
		value, err := v.readLive("password")
		require.NoError(t, err)
		require.GreaterOrEqual(t, numberOf(t, value), seen)
		if version := numberOf(t, value); version > seen {
			seen, advances = version, advances+1
		}
	}
	v.reaches(password(numbered(stop())))
}

func TestRestartOnAStaleWatchCacheDoesNotGoBack(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	n.API.StallWatches()
	version := n.secret("db", password(v2))
	v := n.pod("app", fromDB()).publish().holds(password(v2))
	changes := watchChanges(t, v.dir)

	n.crashAndRestart()
	v.awaitVersion(version)
	n.awaitWatches(1)
	v.keeps(password(v2))
	require.Empty(t, changes())
}

func TestSilentWatchThatAnswers410Converges(t *testing.T) {
	n := newNode(t)
	n.secret("extra", files{"extra": v1})
	v := n.running(attributes{"sources": "[{secret: {name: db}}, {secret: {name: extra, optional: true}}]"})
	n.awaitWatches(2)
	n.API.StallWatches()
	n.secret("db", password(v2))
	n.deleteSecret("extra")

	n.API.ExpireWatches()
	v.catchesUp(password(v2), "410", time.Now())
	n.eventually(func(c *assert.CollectT) { assert.Zero(c, n.metric(c, "keymount_stale_volumes")) })
}
