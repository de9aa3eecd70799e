package integration

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

func TestClearRechecksAccessWhileIdle(t *testing.T) {
	n := newNode(t)
	n.API.Grant(reading("app", "db")...)
	v := n.running(fromDB("onSourceLoss", "clear"), as("app"))
	n.awaitWatches(1)
	n.API.Revoke(reading("app", "db")...)
	v.catchesUp(files{}, "the revocation", time.Now())
	v.awaitEvent(corev1.EventTypeWarning, "VolumeCleared", `Secret "default/db"`)
}

func TestRevokeThenRotateWithholdsTheValueUntilTheGrantReturns(t *testing.T) {
	n := newNode(t)
	n.API.Grant(reading("app", "db")...)
	revoked := n.running(fromDB(), as("app"))
	optional := n.pod("optional", fromDB("optional", "true"), as("app")).publish()
	cleared := n.pod("cleared", fromDB("onSourceLoss", "clear"), as("app")).publish()
	allowed := n.pod("allowed", fromDB()).publish()
	n.awaitWatches(2)

	n.API.Revoke(reading("app", "db")...)
	n.secret("db", password(v2))
	allowed.reaches(password(v2))
	cleared.reaches(files{})
	for _, v := range []*volume{revoked, optional} {
		v.awaitStale(fault.Forbidden)
		v.awaitEvent(corev1.EventTypeWarning, "VolumeStale", `Secret "default/db"`)
		v.publish().holds(password(v1))
	}
	n.crashAndRestart()
	revoked.awaitStale(fault.Forbidden)
	revoked.holds(password(v1))
	cleared.holds(files{})

	n.API.Grant(reading("app", "db")...)
	revoked.catchesUp(password(v2), "the grant's return", time.Now())
	optional.reaches(password(v2))
	cleared.reaches(password(v2))
	revoked.awaitEvent(corev1.EventTypeNormal, "VolumeRecovered")
	n.awaitMetric(0, "keymount_stale_volumes")
}

func TestPodWithoutAGrantGetsNothingFromTheCache(t *testing.T) {
	n := newNode(t)
	n.running(fromDB())
	stranger := n.pod("stranger", fromDB(), as("stranger"))
	require.Equal(t, codes.PermissionDenied, stranger.refused(`Secret "default/db"`, `"default/stranger"`, "nodeAccess", "keymount rbac"))
	n.pod("optional", fromDB("optional", "true"), as("stranger")).refused("may not get")

	n.API.Grant(reading("stranger", "db")...)
	stranger.publish().holds(password(v1))
}

func TestGrantWithoutWatchIsReported(t *testing.T) {
	n := newNode(t)
	n.API.Grant(reading("app", "db")[0])
	v := n.running(fromDB(), as("app"))
	v.awaitStale(fault.Forbidden)
	v.awaitEvent(corev1.EventTypeWarning, "VolumeStale", "watch")
}

const sharedCerts = "- secret: {name: tls, namespace: shared}"

func TestOtherNamespaceNeedsAGrantThere(t *testing.T) {
	n := newNode(t)
	n.secret("shared/tls", files{"key": v1})
	v := n.pod("app", attributes{"sources": sharedCerts})
	v.refused(`Secret "shared/tls"`, `"default/default"`, "needs a grant there")
	n.API.Grant(reading("default", "shared/tls")...)
	v.publish().holds(files{"key": v1})
}

func TestTrustReachesOnlyThePodsOwnNamespace(t *testing.T) {
	n := newNode(t, "--trusted-namespaces=team,shared")
	n.API.Grant(trust("")...)
	for _, name := range []string{"team/db", "shared/tls", "untrusted/db"} {
		n.secret(name, password(v1))
	}
	v := n.pod("team/app", fromDB())
	v.Token = ""
	v.publish().holds(password(v1))
	n.crashAndRestart()
	n.secret("team/db", password(v2))
	v.reaches(password(v2))

	n.pod("team/across", attributes{"sources": sharedCerts}).refused(`"team/default" may not`)
	n.pod("untrusted/app", fromDB()).refused(`"untrusted/default" may not`)
	for _, request := range filter(n.API.Requests(), forObject) {
		require.Equal(t, request.Namespace == "team", request.User == harness.DriverUser, "%+v", request)
	}

	// Trust is the flag's, not the record's.
	n.Flags = nil
	n.crashAndRestart()
	n.secret("team/db", password(v3))
	v.keeps(password(v2))
}

func TestExpiredTokenKeepsFilesUntilKubeletRenewsIt(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB("onSourceLoss", "clear"))
	n.awaitWatches(1)
	n.API.ExpireToken(v.Token)
	n.secret("db", password(v2))
	v.awaitStale(fault.Unauthorized)
	require.Empty(t, filter(n.requestsDuring(func() {}), forObject), "a rejected token was used again")
	v.publish().holds(password(v1))

	n.RenewToken(v.Volume)
	v.publish().catchesUp(password(v2), "the token's renewal", time.Now())
	v.awaitFresh()

	n.API.ExpireToken(v.Token)
	v.unpublish()
	v.refused("token")
	n.requireEmpty()
}

func TestRenewedTokenIsUsedAndSurvivesARestart(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB())
	n.awaitWatches(1)
	old := v.Token
	n.RenewToken(v.Volume)
	v.publish()
	n.API.ExpireToken(old)

	n.secret("db", password(v2))
	v.reaches(password(v2))
	n.crashAndRestart()
	n.secret("db", password(v3))
	v.reaches(password(v3))
	require.Empty(t, filter(n.API.Requests(), func(r fakeapi.Request) bool { return r.Code == http.StatusUnauthorized }))
}

func TestSharedWatchOutlivesThePodThatOpenedIt(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*volume){
		"unpublished":   (*volume).remove,
		"force-deleted": func(v *volume) { v.n.API.Delete(fakeapi.Pods, v.Pod.Namespace, v.Pod.Name) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			holder := n.running(fromDB())
			require.Equal(t, holder.Pod.Name, n.awaitWatches(1)[0].Pod)
			survivor := n.pod("survivor", fromDB()).publish()
			remove(holder.publish())

			n.secret("db", password(v2))
			survivor.reaches(password(v2))
			n.API.EndWatches()
			n.eventually(func(c *assert.CollectT) {
				watches := filter(n.API.Watches(), forObject)
				require.Len(c, watches, 1)
				assert.Equal(c, survivor.Pod.Name, watches[0].Pod)
			})
			n.secret("db", password(v3))
			survivor.reaches(password(v3))
		})
	}
}

func TestRepublishAndUnpublishNeedNoPod(t *testing.T) {
	n := newNode(t)
	v := n.running(attributes{"sources": labelSource + "- secret: {name: db}"}, withLabel("a", "b"))
	n.API.Delete(fakeapi.Pods, "default", "app")
	want := files{"labels": `a="b"`, "password": v1}
	v.publish().holds(want)
	n.crashAndRestart()
	v.publish().keeps(want)
	v.unpublish()
	n.requireEmpty()
}
