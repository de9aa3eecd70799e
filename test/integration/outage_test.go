package integration

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/fakeapi"
)

func outages() map[string]func(*fakeapi.Server) {
	return map[string]func(*fakeapi.Server){
		"down":       (*fakeapi.Server).Down,
		"black hole": (*fakeapi.Server).BlackHole,
		"slow":       func(api *fakeapi.Server) { api.Slow(4 * time.Second) },
		"429":        func(api *fakeapi.Server) { api.Fail(http.StatusTooManyRequests) },
		"500":        func(api *fakeapi.Server) { api.Fail(http.StatusInternalServerError) },
	}
}

func TestOutageKeepsFilesAndVolumesCatchUp(t *testing.T) {
	t.Parallel()
	for name, outage := range outages() {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/restart=%t", name, restart), func(t *testing.T) {
				n := newNode(t)
				volumes := []*volume{
					n.running(fromDB()),
					n.pod("optional", fromDB("optional", "true")).publish(),
					n.pod("clear", fromDB("onSourceLoss", "clear")).publish(),
				}
				leaving := n.pod("leaving", fromDB()).publish()
				n.awaitWatches(1)

				outage(n.API)
				if restart {
					n.crashAndRestart()
				}
				changes := watchChanges(t, volumes[0].dir, volumes[1].dir, volumes[2].dir)
				for range 4 {
					time.Sleep(quietPeriod)
					for _, v := range volumes {
						v.publish().holds(password(v1))
					}
				}
				leaving.remove()
				require.Empty(t, changes())

				n.secret("db", password(v2))
				time.Sleep(quietPeriod / 3)
				n.heal()
				volumes[0].catchesUp(password(v2), "the API server's return", time.Now())
				for _, v := range volumes {
					v.reaches(password(v2))
					v.awaitFresh()
				}
				n.awaitWatches(1)
			})
		}
	}
}

func TestSilentlyDroppedConnectionIsFoundAndReplaced(t *testing.T) {
	n := newNode(t)
	v := n.running(attributes{"sources": labelSource + "- secret: {name: db}"}, withLabel("tier", "a"))
	n.awaitWatches(1)
	n.API.BlackHole()
	n.heal()
	n.secret("db", password(v2))
	v.edit(withLabel("tier", "b"))
	v.catchesUp(files{"password": v2, "labels": `tier="b"`}, "the connections were dropped", time.Now())
}

func TestLongOutageIsReportedAndProbedGently(t *testing.T) {
	n := newNode(t)
	const objects = 30
	var volumes []*volume
	for i := range objects {
		name := fmt.Sprint("db-", i)
		n.secret(name, password(v1))
		volumes = append(volumes, n.pod(name, attributes{"secretName": name}).publish())
	}
	n.awaitWatches(objects)

	n.API.Fail(http.StatusServiceUnavailable)
	for _, v := range volumes {
		v.awaitStale(fault.Unavailable)
	}
	began := time.Now()
	probes := filter(n.requestsDuring(func() { time.Sleep(12 * time.Second) }), forObject)
	rate := float64(len(probes)) / time.Since(began).Seconds()
	t.Logf("%d objects made %.1f requests a second", objects, rate)
	require.Less(t, rate, 5.0)
	require.Positive(t, n.metric(t, "keymount_stale_seconds"))

	for _, v := range volumes {
		n.secret(v.Pod.Name, password(v2))
	}
	n.heal()
	began = time.Now()
	for _, v := range volumes[1:] {
		v.reaches(password(v2))
	}
	volumes[0].catchesUp(password(v2), "the API server's return", began)
	volumes[0].awaitEvent(corev1.EventTypeWarning, "VolumeStale", "API server")
	volumes[0].awaitEvent(corev1.EventTypeNormal, "VolumeRecovered")
}

func TestFirstPublishInAnOutageIsRetriedAndNeverServedFromTheCache(t *testing.T) {
	n := newNode(t)
	n.running(fromDB())
	waiting := []*volume{n.pod("required", fromDB()), n.pod("optional", fromDB("optional", "true"))}
	n.API.Down()
	for _, v := range waiting {
		require.Equal(t, codes.Unavailable, v.refused("API server"))
	}
	n.heal()
	for _, v := range waiting {
		v.publish().holds(password(v1))
	}
}

func TestRefusalsOfAStartingAPIServerClearNothing(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB("onSourceLoss", "clear"))
	n.awaitWatches(1)
	n.API.Fail(http.StatusServiceUnavailable)
	v.awaitStale(fault.Unavailable)

	n.API.Fail(http.StatusForbidden)
	n.eventually(func(c *assert.CollectT) {
		assert.Greater(c, n.metric(c, "keymount_api_requests_total", `code="403"`), 2)
	})
	v.keeps(password(v1))
	n.heal()
	v.awaitFresh()
}

func TestVolumeOfPodFieldsIsStaleInAnOutage(t *testing.T) {
	n := newNode(t)
	v := n.pod("app", attributes{"sources": labelSource}, withLabel("tier", "a")).publish()
	n.awaitWatches(0)
	n.API.Down()
	v.awaitStale(fault.Unavailable)
	v.edit(withLabel("tier", "b"))
	n.heal()
	v.reaches(files{"labels": `tier="b"`})
	v.awaitFresh()
}
