//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/cluster"
)

func TestAPIServerOutage(t *testing.T) {
	s := alone(t)
	// Kubelet restarts a container at once only the first time.
	require.NoError(t, admin.RestartDriver(t.Context()))
	creds := s.database()
	s.secret("tls", data{"key": marked("key")})
	s.configMap("extra", data{"flag": "on"})
	s.grant("db", "tls", "extra")
	// A republish would hurry the driver's retries.
	p := s.startUnrepublished("app", creds,
		volume("optional", data{"configMapName": "extra", "optional": "true"}),
		volume("clear", data{"secretName": "tls", "onSourceLoss": "clear"}))
	driver := s.driver()
	const allStale = `keymount_stale_volumes{reason="Unavailable"} 3`

	// Left running, these would back off and hold up the tests that follow.
	startControllers, startScheduler := s.stop("controller-manager"), s.stop("scheduler")
	p.untouchedDuring([]string{"optional", "clear"}, func() {
		start := s.stop(cluster.APIServer)
		driver.waitSamples(allStale)
		driver.kill()
		// No writes: this is the next driver.
		driver.waitSamples(allStale, "keymount_writes_total 0", "keymount_volumes 3")
		p.waitOnNode("creds", "password", marked("first"))
		// The outage lasts until it is worth an Event.
		time.Sleep(10 * time.Second)

		start()
		back := time.Now()
		s.follows("second", p)
		t.Logf("a rotation arrived %v after the API server was ready", time.Since(back).Round(time.Millisecond))
		driver.waitSamples("keymount_stale_seconds 0", "keymount_watches 3")
		t.Logf("every volume was fresh after %v", time.Since(back).Round(time.Millisecond))
	})
	startControllers()
	startScheduler()
	p.event("VolumeStale", `"creds"`, "Unavailable")
	p.event("VolumeRecovered", `"creds"`)
	assert.Equal(t, data{"flag": "on"}, p.files("/optional"))
	assert.Equal(t, data{"key": marked("key")}, p.files("/clear"))
	// Kubelet could not register the driver during the outage.
	driver.waitSamples("keymount_registered 1")
	assert.Equal(t, data{"password": marked("second")}, s.start("new", creds).files("/creds"))
	p.assertNeverRestarted()
}

func TestStaleVolumeIsCountedUntilItsCauseIsMended(t *testing.T) {
	s := alone(t)
	p := s.startUnrepublished("app", s.database())
	driver := s.driver()

	for _, loss := range []struct {
		reason      string
		cause, mend func()
	}{
		{"Missing", func() { s.kubectl("delete", "secret", "db") }, func() { s.follows("Missing") }},
		{"Forbidden", func() { s.revoke(); s.follows("Forbidden") }, func() { s.grant("db") }},
	} {
		recoveries := s.metric("keymount_recoveries_total")
		stale := fmt.Sprintf("keymount_stale_volumes{reason=%q}", loss.reason)
		p.untouchedDuring([]string{"creds"}, func() {
			loss.cause()
			p.event("VolumeStale", loss.reason)
			driver.waitSamples(stale + " 1")
			assert.Positive(t, s.metric("keymount_stale_seconds"))
		})

		mended := time.Now()
		loss.mend()
		p.waitOnNode("creds", "password", marked(loss.reason))
		t.Logf("%s: caught up in %v", loss.reason, time.Since(mended).Round(time.Millisecond))
		driver.waitSamples(stale+" 0", "keymount_stale_seconds 0", fmt.Sprint("keymount_recoveries_total ", recoveries+1))
		p.event("VolumeRecovered")
	}
}
