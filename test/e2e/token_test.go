//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/cluster"
)

func TestSharedWatchOutlivesThePodsWhoseTokensItUsed(t *testing.T) {
	s := alone(t)
	creds := s.database()
	// The first pod's token opens the watch, and the last pod's is the one tried first.
	first := s.start("first", creds)
	survivor := s.startUnrepublished("survivor", creds)
	last := s.start("last", creds)
	driver := s.driver()
	driver.waitSamples("keymount_volumes 3", "keymount_watches 1")

	first.remove()
	s.follows("without the first", survivor, last)

	rejections := func() string {
		text, err := driver.scrape()
		require.NoError(t, err)
		return fmt.Sprint(regexp.MustCompile(`code="401".*`).FindAllString(text, -1))
	}
	before := rejections()
	// Without kubelet the deleted pod's volume stays, and so does its token,
	// which the API server goes on accepting for a few seconds.
	start := s.stop(cluster.Kubelet)
	last.forceDelete()
	var slowest time.Duration
	s.until(func() error {
		began := time.Now()
		s.follows(began.String(), survivor)
		slowest = max(slowest, time.Since(began))
		if rejections() == before {
			return errors.New("the deleted pod's token has not been rejected")
		}
		return nil
	})
	t.Logf("the slowest rotation took %v", slowest.Round(time.Millisecond))

	start()
	last.waitUnmounted()
	s.follows("alone", survivor)
	driver.waitSamples("keymount_volumes 1", "keymount_watches 1", "keymount_stale_seconds 0")
}

// This takes 12 minutes, so `make e2e` leaves it out unless RUN is given.
func TestTokenRenewal(t *testing.T) {
	// The API server issues no shorter token, and accepts one for a minute after it expires.
	const lifetime, leeway = 10 * time.Minute, time.Minute
	s, other := alone(t), newScene(t)
	setLifetime := func(seconds string) {
		_, err := admin.Kubectl(context.Background(), "patch", "csidriver", cluster.DriverName, "--type", "merge",
			"--patch", `{"spec": {"tokenRequests": [{"audience": "", "expirationSeconds": `+seconds+`}]}}`)
		require.NoError(t, err)
	}
	usual := s.kubectl("get", "csidriver", cluster.DriverName, "--output", "jsonpath={.spec.tokenRequests[0].expirationSeconds}")
	t.Cleanup(func() { setLifetime(usual) })
	setLifetime(fmt.Sprint(lifetime.Seconds()))
	renewed := s.start("renewed", s.database())
	// This pod shows that the first tokens did expire.
	expired := other.startUnrepublished("expired", other.database())

	time.Sleep(lifetime + leeway + 15*time.Second)
	other.follows("second")
	expired.event("VolumeStale", "Unauthorized")
	assert.Equal(t, data{"password": marked("first")}, expired.files("/creds"))
	began := time.Now()
	s.follows("second", renewed)
	t.Logf("with a renewed token, a rotation took %v", time.Since(began).Round(time.Millisecond))
	assert.Empty(t, s.kubectl("get", "events", "--field-selector", "reason=VolumeStale", "--output", "name"))

	// The next driver finds the renewed token in the volume's record.
	require.NoError(t, admin.RestartDriver(t.Context()))
	began = time.Now()
	s.follows("third", renewed)
	t.Logf("after a restart of the driver, one took %v", time.Since(began).Round(time.Millisecond))

	other.secret(republishGate, nil)
	expired.sync()
	expired.waitFile("/creds/password", marked("second"))
	expired.event("VolumeRecovered")
}
