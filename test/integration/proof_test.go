package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
)

// ask asks through the volume's pod, and returns the driver's answer.
func (v *volume) ask(ask string) (report status.Report) {
	v.n.t.Helper()
	v.edit(func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, status.AskAnnotation, ask) })
	v.n.eventually(func(c *assert.CollectT) {
		var answered bool
		for _, event := range v.n.API.Events() {
			if report, answered = status.ReadAnswer(ask, event.Annotations); answered {
				return
			}
		}
		c.Errorf("no answer to %q", ask)
	})
	return report
}

func TestRotationDuringAFirstPublishIsReported(t *testing.T) {
	n := newNode(t)
	old := n.secret("db", password(v1))
	n.pod("neighbour", fromDB()).publish()
	v := n.pod("app", fromDB("refresh", "false"))
	assert.Empty(t, v.ask("before the publish").Volumes)

	hold := n.API.HoldNext(objectGet)
	defer hold.Release()
	published := v.publishAsync()
	n.await(hold.Caught, "the first read")
	n.secret("db", password(v2))
	during := v.ask("during the publish").Volumes
	require.Equal(t, []status.Volume{v.status(t)}, during)
	assert.Equal(t, status.Publishing, during[0].State)
	assert.Equal(t, "db", during[0].Sources[0].Name)
	assert.Equal(t, 1, n.metric(t, "keymount_volumes"))

	hold.Release()
	require.NoError(t, published())
	assert.Equal(t, status.Frozen, v.status(t).State)
	assert.Equal(t, read(t, v.dir)["password"] == v1, hasVersion(v.status(t), old), "the version is that of the files")

	n.pod("refused", attributes{"secretName": "absent"}).refused()
	assert.Len(t, n.report(t).Volumes, 2, "a failed publish is in no report")
}

func TestStaleAgeAndVersionsSurviveARestart(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	frozen := n.pod("frozen", fromDB("refresh", "false")).publish()
	stale := n.pod("stale", fromDB("items", "[{key: password, path: password}]")).publish()
	fresh := n.pod("fresh", fromDB()).publish()
	stale.awaitVersion(n.secret("db", password(v2)))
	last := n.secret("db", files{"renamed": v3})
	fresh.awaitVersion(last)
	stale.awaitEvent(corev1.EventTypeWarning, "VolumeStale")
	stale.publish() // It waits for the update that made the Event.
	wasFrozen, wasStale := frozen.status(t), stale.status(t)
	require.NotEmpty(t, wasFrozen.Sources[0].Version)

	n.crashAndRestart()
	stale.awaitStale(fault.Missing)
	assert.Equal(t, wasFrozen, frozen.status(t))
	assert.Equal(t, wasStale, stale.status(t))

	// After an orderly stop even a fresh volume's version is known, without the API server.
	fresh.awaitFresh()
	require.NoError(t, n.Stop())
	n.API.Down()
	n.start()
	assert.True(t, hasVersion(fresh.status(t), last))
	assert.Equal(t, status.Stale, fresh.status(t).State, "but it is not called current")
	assert.Equal(t, wasStale.StaleSince, stale.status(t).StaleSince)

	n.heal()
	stale.awaitVersion(n.secret("db", password(v3)))
	stale.awaitEvent(corev1.EventTypeNormal, "VolumeRecovered")
	stale.publish()
	n.Kill()
	n.API.Down()
	n.start()
	assert.True(t, stale.status(t).StaleSince.After(wasStale.StaleSince), "a recovery ends the age")
}
