package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

// requestsDuring returns the requests that arrive while do runs and soon after.
func (n *node) requestsDuring(do func()) []fakeapi.Request {
	before := len(n.API.Requests())
	do()
	time.Sleep(quietPeriod)
	return n.API.Requests()[before:]
}

func (n *node) manyPods(count int, attrs attributes) (volumes []*volume) {
	for i := range count {
		volumes = append(volumes, n.pod(fmt.Sprint("app-", i), attrs))
	}
	return volumes
}

func TestOneWatchPerIdentityAndObjectGoesWithItsLastVolume(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	n.configMap("db", files{"host": "h"})
	n.API.Grant(reading("other", "db")...)
	n.awaitWatches(0)
	goroutines := n.metric(t, "go_goroutines")

	first, second := n.pod("first", fromDB()).publish(), n.pod("second", fromDB("layout", "plain")).publish()
	n.awaitWatches(1)
	other := n.pod("other", fromDB(), as("other")).publish()
	config := n.pod("config", attributes{"configMapName": "db"}).publish()
	frozen := n.pod("frozen", attributes{"secretName": "unwatched", "optional": "true", "refresh": "false"}).publish()
	n.awaitWatches(3)
	n.awaitMetric(3, "keymount_watches")

	other.remove()
	config.remove()
	first.remove()
	n.awaitWatches(1)
	n.secret("db", password(v2))
	second.reaches(password(v2))
	second.remove()
	frozen.remove()
	n.requireEmpty()

	for _, request := range filter(n.API.Requests(), forObject) {
		require.NotEmpty(t, request.Name, "a request for more than one object")
		require.NotEqual(t, harness.DriverUser, request.User)
	}
	// What may remain is the connection that pods' requests share.
	n.eventually(func(c *assert.CollectT) { assert.LessOrEqual(c, n.metric(c, "go_goroutines"), goroutines+2) })
}

func TestIdleVolumesAndUnchangedRepublishesCostNothing(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB())
	n.awaitWatches(1)
	writes, renders := n.metric(t, "keymount_writes_total"), n.metric(t, "keymount_renders_total")
	changes := watchChanges(t, v.dir, v.path("..data"), v.path("password"), n.StateDir())

	require.Empty(t, n.requestsDuring(func() {
		for range 20 {
			v.publish()
		}
		n.API.Bookmark()
		time.Sleep(3 * quietPeriod)
	}))
	require.Empty(t, changes())

	require.Empty(t, n.requestsDuring(func() {
		n.RenewToken(v.Volume)
		v.publish()
	}))
	require.Equal(t, writes, n.metric(t, "keymount_writes_total"))
	require.Equal(t, renders, n.metric(t, "keymount_renders_total"))
}

func TestWarmPublishAndUpdateEachCostOneMetadataGet(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	volumes := n.manyPods(20, fromDB())
	for _, v := range volumes[1:] {
		v.publish()
	}
	n.awaitWatches(1)

	for _, do := range []func(){
		func() { volumes[0].publish() },
		func() {
			n.secret("db", password(v2))
			for _, v := range volumes {
				v.reaches(password(v2))
			}
		},
	} {
		requests := filter(n.requestsDuring(do), forObject)
		require.Len(t, requests, 1)
		require.True(t, requests[0].MetadataOnly)
		require.Empty(t, requests[0].ResourceVersion, "a read from the server's cache may be stale")
	}
}

func TestConcurrentPublishesShareTheirConfirms(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	volumes := n.manyPods(40, fromDB())
	n.API.Slow(time.Second)
	var results []func() error
	for _, v := range volumes {
		results = append(results, v.publishAsync())
	}
	for i, published := range results {
		require.NoError(t, published())
		volumes[i].holds(password(v1))
	}
	require.Less(t, len(filter(n.API.Requests(), objectGet)), len(volumes)/2)
}

func TestSourcesLoadConcurrently(t *testing.T) {
	n := newNode(t)
	var holds []*fakeapi.Hold
	for i := range 8 {
		n.secret(fmt.Sprint("s", i), files{fmt.Sprint("k", i): v1})
		holds = append(holds, n.API.HoldNext(objectGet))
	}
	published := n.pod("app", attributes{"sources": lines(8, "- secret: {name: s%d}")}).publishAsync()
	for _, hold := range holds {
		n.await(hold.Caught, "a request while the others are unanswered")
	}
	for _, hold := range holds {
		hold.Release()
	}
	require.NoError(t, published())
}

const labelSource = "- downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}\n"

func TestPodStatusCausesNoRender(t *testing.T) {
	n := newNode(t)
	v := n.pod("app", attributes{"sources": labelSource}, withLabel("tier", "a")).publish().holds(files{"labels": `tier="a"`})
	rendersAfterLabel := func(value string) int {
		v.edit(withLabel("tier", value))
		v.reaches(files{"labels": fmt.Sprintf("tier=%q", value)})
		return n.metric(t, "keymount_renders_total")
	}
	before := rendersAfterLabel("b")
	for i := range 20 {
		v.edit(func(pod *corev1.Pod) { pod.Status.Message = fmt.Sprint(i) })
		time.Sleep(10 * time.Millisecond) // Or one render would cover them all.
	}
	require.Equal(t, before+1, rendersAfterLabel("c"))
}

func TestEndedWatchResumesFromItsBookmark(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB())
	n.awaitWatches(1)
	bookmarked := n.secret("unrelated", password(v1))
	n.API.Bookmark()
	n.eventually(func(c *assert.CollectT) {
		if watches := filter(n.API.Watches(), forObject); len(watches) != 1 || watches[0].ResourceVersion != bookmarked {
			c.Errorf("the watches are %v", watches)
			n.API.Bookmark()
			time.Sleep(100 * time.Millisecond)
			n.API.EndWatches()
		}
	})
	n.secret("db", password(v2))
	v.reaches(password(v2))
}

func TestPodsAreFollowedWithoutStreamingLists(t *testing.T) {
	n := newStoppedNode(t)
	n.API.RefuseStreamingLists()
	n.start()
	v := n.pod("app", attributes{"sources": labelSource}, withLabel("tier", "a")).publish()
	v.edit(withLabel("tier", "b"))
	v.reaches(files{"labels": `tier="b"`})
}

func TestUnrelatedSecretsCostNoMemory(t *testing.T) {
	n := newStoppedNode(t)
	n.NoRaceDetector = true
	n.start()
	v := n.running(fromDB())
	n.awaitWatches(1)
	before := n.usage(t).Resident

	const count, size = 8000, 4 << 10
	for i := range count {
		n.secret(fmt.Sprint("unrelated-", i), password(padded(v1, size)))
	}
	n.secret("db", password(v2))
	v.reaches(password(v2))
	after := n.usage(t).Resident
	t.Logf("resident memory: %d KiB before, %d KiB after", before>>10, after>>10)
	require.Less(t, after, before+count*size/8)
}
