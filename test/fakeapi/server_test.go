package fakeapi_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"github.com/keymount/keymount/test/fakeapi"
)

func start(t *testing.T) *fakeapi.Server {
	t.Helper()
	server, err := fakeapi.Start()
	require.NoError(t, err)
	t.Cleanup(server.Close)
	server.Grant(fakeapi.Read("alice", fakeapi.Secrets, "ns", "db")...)
	return server
}

func secrets(server *fakeapi.Server, token, contentType string) typedv1.SecretInterface {
	config := server.Config(token)
	config.ContentType, config.QPS = contentType, -1
	return typedv1.NewForConfigOrDie(config).Secrets("ns")
}

func secret(name, value string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, StringData: map[string]string{"k": value}}
}

func open(t *testing.T, client typedv1.SecretInterface, version string) <-chan watch.Event {
	t.Helper()
	w, err := client.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=db", ResourceVersion: version, AllowWatchBookmarks: true})
	require.NoError(t, err)
	t.Cleanup(w.Stop)
	return w.ResultChan()
}

func expect(t *testing.T, events <-chan watch.Event, kind watch.EventType, value string) {
	t.Helper()
	event := <-events
	require.Equal(t, kind, event.Type)
	require.Equal(t, value, string(event.Object.(*corev1.Secret).Data["k"]))
}

func TestWatchesFollowOneObjectAndOutliveTheirGrant(t *testing.T) {
	for _, contentType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		server := start(t)
		client := secrets(server, server.Token("alice"), contentType)
		first := server.Apply(secret("db", "1"))
		server.Apply(secret("db", "2"))
		fromNow, resumed := open(t, client, "0"), open(t, client, first)
		expect(t, fromNow, watch.Added, "2")
		expect(t, resumed, watch.Modified, "2")

		_, err := client.List(t.Context(), metav1.ListOptions{})
		require.True(t, apierrors.IsForbidden(err), "a grant by name needs the selector: %v", err)
		server.Revoke(fakeapi.Read("alice", fakeapi.Secrets, "ns", "db")...)
		_, err = client.Get(t.Context(), "db", metav1.GetOptions{})
		require.True(t, apierrors.IsForbidden(err), err)

		server.Apply(secret("other", "x"))
		server.Bookmark()
		server.Delete(fakeapi.Secrets, "ns", "db")
		expect(t, fromNow, watch.Bookmark, "")
		expect(t, fromNow, watch.Deleted, "2")
	}
}

func TestStalledCacheServesOldVersionsAndThenExpires(t *testing.T) {
	server := start(t)
	client := secrets(server, server.Token("alice"), runtime.ContentTypeProtobuf)
	old := server.Apply(secret("db", "1"))
	server.StallWatches()
	current := server.Apply(secret("db", "2"))

	events := open(t, client, "0")
	expect(t, events, watch.Added, "1")
	partial, err := metadata.NewForConfigOrDie(server.Config(server.Token("alice"))).
		Resource(corev1.SchemeGroupVersion.WithResource(fakeapi.Secrets)).Namespace("ns").Get(t.Context(), "db", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, current, partial.ResourceVersion)
	require.True(t, server.Requests()[1].MetadataOnly)

	server.ExpireWatches()
	require.True(t, apierrors.IsResourceExpired(apierrors.FromObject((<-events).Object)))
	require.True(t, apierrors.IsResourceExpired(apierrors.FromObject((<-open(t, client, old)).Object)))
}

func TestTokensDieWithTheirPodAndWithTime(t *testing.T) {
	server := start(t)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", UID: "1"}}
	server.Apply(pod)
	get := func(token string) error {
		_, err := secrets(server, token, "").Get(t.Context(), "db", metav1.GetOptions{})
		return err
	}
	token := server.PodToken(pod, time.Now().Add(time.Hour))
	require.True(t, apierrors.IsForbidden(get(token)))
	require.True(t, apierrors.IsUnauthorized(get(server.PodToken(pod, time.Now().Add(-time.Second)))))
	server.Delete(fakeapi.Pods, "ns", "p")
	require.True(t, apierrors.IsUnauthorized(get(token)))
}

func TestOutagesFailRequestsUntilHealed(t *testing.T) {
	for name, outage := range map[string]func(*fakeapi.Server){
		"down":       (*fakeapi.Server).Down,
		"black hole": (*fakeapi.Server).BlackHole,
		"slow":       func(s *fakeapi.Server) { s.Slow(time.Hour) },
		"500":        func(s *fakeapi.Server) { s.Fail(http.StatusInternalServerError) },
	} {
		t.Run(name, func(t *testing.T) {
			server := start(t)
			server.Apply(secret("db", "1"))
			client := secrets(server, server.Token("alice"), "")
			outage(server)
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			_, err := client.Get(ctx, "db", metav1.GetOptions{})
			require.Error(t, err)

			require.NoError(t, server.Heal())
			_, err = client.Get(t.Context(), "db", metav1.GetOptions{})
			require.NoError(t, err)
		})
	}
}
