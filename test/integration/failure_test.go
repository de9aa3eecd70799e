package integration

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/fakeapi"
)

func TestFailedFirstPublishNamesTheCauseAndLeavesNothing(t *testing.T) {
	t.Parallel()
	const selection = "[{key: password, path: p}]"
	for name, c := range map[string]struct {
		attrs attributes
		pod   []podOption
		says  []string
	}{
		"missing object":     {attrs: attributes{"secretName": "absent"}, says: []string{`Secret "default/absent"`, "optional"}},
		"missing key":        {attrs: fromDB("items", "[{key: absent, path: p}]"), says: []string{`Secret "default/db"`, `"absent"`}},
		"item":               {attrs: fromDB("item", selection), says: []string{`"item"`, "items"}},
		"Items":              {attrs: fromDB("Items", selection), says: []string{`"Items"`, "items"}},
		"empty list":         {attrs: fromDB("items", "[]"), says: []string{"items"}},
		"blank items":        {attrs: fromDB("items", ""), says: []string{"items"}},
		"decimal mode":       {attrs: fromDB("defaultMode", "400"), says: []string{"defaultMode", "0400"}},
		"one key twice":      {attrs: attributes{"sources": "[{secret: {name: db}}, {secret: {name: twin}}]"}, says: []string{"default/db", "default/twin", "password"}},
		"file and directory": {attrs: attributes{"sources": "[{secret: {name: db}}, {secret: {name: twin, directory: password}}]"}, says: []string{"default/db", "default/twin"}},
		"undefined variable": {attrs: attributes{"sources": "[{file: {path: f, template: '${ABSENT}', envFrom: [{secretRef: {name: db}}]}}]"}, says: []string{"ABSENT"}},
		"frozen and clear":   {attrs: fromDB("refresh", "false", "onSourceLoss", "clear"), says: []string{"refresh", "onSourceLoss"}},
		"delivered and clear": {
			attrs: attributes{"sources": "[{nodePublishSecret: {}}]", "onSourceLoss": "clear"}, says: []string{"nodePublishSecret", "onSourceLoss"},
		},
		"unmatched subPath": {attrs: fromDB(), pod: []podOption{withSubPath("absent")}, says: []string{"subPath", "absent"}},
		"writable": {
			attrs: fromDB(), pod: []podOption{func(pod *corev1.Pod) { pod.Spec.Volumes[0].CSI.ReadOnly = nil }}, says: []string{"readOnly"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.secret("db", password(v1))
			n.secret("twin", password(v2))
			require.NotEqual(t, codes.Internal, n.pod("app", c.attrs, c.pod...).refused(c.says...))
			n.requireEmpty()
		})
	}
}

func TestFirstPublishWaitsForALateObjectOrGrant(t *testing.T) {
	n := newNode(t)
	for _, c := range []struct {
		v      *volume
		arrive func()
	}{
		{n.pod("object", fromDB()), func() { n.secret("db", password(v1)) }},
		{n.pod("grant", fromDB(), as("late")), func() { n.API.Grant(reading("late", "db")...) }},
	} {
		refusal := n.API.HoldNext(func(r fakeapi.Request) bool { return objectGet(r) && r.Pod == c.v.Pod.Name })
		published := c.v.publishAsync()
		n.await(refusal.Caught, "the first request")
		c.arrive()
		refusal.Release()
		require.NoError(t, published())
		c.v.holds(password(v1))
	}
}

func TestLossKeepsOrClearsTheWholeVolumeUntilTheSourceReturns(t *testing.T) {
	t.Parallel()
	const sources = `
- secret: {name: db, items: [{key: password, path: password}]}
- secret: {name: more}
- file: {path: composed, template: "${user}", envFrom: [{configMapRef: {name: settings}}]}`
	for name, c := range map[string]struct {
		lose   func(*node)
		reason fault.Reason
		says   string
		clears bool
	}{
		"object deleted":     {func(n *node) { n.deleteSecret("db") }, fault.Missing, `Secret "default/db"`, true},
		"key renamed":        {func(n *node) { n.secret("db", files{"renamed": v2}) }, fault.Missing, `"password"`, true},
		"collision":          {func(n *node) { n.secret("more", files{"more": v1, "password": v2}) }, fault.Collision, "default/more", false},
		"variable undefined": {func(n *node) { n.configMap("settings", files{"other": "x"}) }, fault.Missing, `"user"`, true},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			restore := func(value string) files {
				n.secret("db", password(value))
				n.secret("more", files{"more": value})
				n.configMap("settings", files{"user": "u"})
				return files{"password": value, "more": value, "composed": "u"}
			}
			before := restore(v1)
			kept := n.pod("kept", attributes{"sources": sources}).publish()
			clearing := n.pod("clearing", attributes{"sources": sources, "onSourceLoss": "clear"}).publish()

			c.lose(n)
			kept.awaitStale(c.reason)
			clearing.awaitStale(c.reason)
			kept.awaitEvent(corev1.EventTypeWarning, "VolumeStale", c.says)
			if c.reason != fault.Collision {
				n.secret("more", files{"more": v2})
			}
			kept.publish().keeps(before)
			if c.clears {
				clearing.reaches(files{})
				clearing.awaitEvent(corev1.EventTypeWarning, "VolumeCleared", c.says)
				clearing.publish().holds(files{})
			} else {
				clearing.holds(before)
			}

			after := restore(v3)
			kept.catchesUp(after, "the source's return", time.Now())
			clearing.reaches(after)
			kept.awaitEvent(corev1.EventTypeNormal, "VolumeRecovered")
			n.awaitMetric(0, "keymount_stale_volumes")
			n.awaitMetric(2, "keymount_recoveries_total")
		})
	}
}

func TestOptionalObjectsAndKeysComeAndGo(t *testing.T) {
	t.Parallel()
	for _, layout := range layouts() {
		t.Run(layout, func(t *testing.T) {
			n := newNode(t)
			v := n.pod("app", attributes{"layout": layout, "sources": `
- secret: {name: db, optional: true, items: [{key: password, path: db/password}, {key: ca, path: ca}]}
- configMap: {name: settings, optional: true, directory: etc}`}).publish().holds(files{})

			n.secret("db", password(v1))
			v.reaches(files{"db/password": v1})
			n.secret("db", files{"ca": v2})
			n.configMap("settings", files{"a": "1", "b": "2"})
			v.reaches(files{"ca": v2, "etc/a": "1", "etc/b": "2"})
			require.NoDirExists(t, v.path("db"))
			n.deleteSecret("db")
			n.API.Delete(fakeapi.ConfigMaps, "default", "settings")
			v.reaches(files{})
			v.awaitFresh()
			require.Empty(t, n.API.Events())
		})
	}
}

func TestFrozenVolumeKeepsItsFirstContents(t *testing.T) {
	n := newNode(t)
	frozen, live := n.running(fromDB("refresh", "false")), n.pod("live", fromDB()).publish()
	n.secret("db", password(v2))
	live.reaches(password(v2))
	n.crashAndRestart()
	frozen.publish().keeps(password(v1))
	require.Equal(t, status.Frozen, frozen.status(t).State)
}

func TestUnpublishOfAnUnknownTargetSucceeds(t *testing.T) {
	n := newNode(t)
	v := n.pod("app", fromDB())
	v.unpublish()

	require.NoError(t, os.MkdirAll(v.path("dir"), 0o750))
	require.NoError(t, os.WriteFile(v.path("dir/left"), []byte("over"), 0o600))
	v.unpublish()
	require.NoDirExists(t, v.dir)
}

func TestTargetHoldsOneVolumeOnly(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB())
	n.secret("other", password(v2))
	request := v.request()
	request.VolumeId, request.VolumeContext["secretName"] = "another", "other"
	require.Equal(t, codes.AlreadyExists, n.codeOf(request))
	v.holds(password(v1))
}
