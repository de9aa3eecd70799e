// Package contract holds the facts about the API server that the cache rests
// on. They are checked against the fake one, and against a real one by `make e2e`.
package contract

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/metrics"
)

// Server is an API server with an empty namespace, and a pod there whose
// ServiceAccount has no grant. Each function returns once it has taken effect.
type Server struct {
	// Driver has the driver's rights.
	Driver               *rest.Config
	Namespace, Pod, Node string
	// Token is bound to the pod.
	Token string

	// Set gives a Secret the key "k", and returns its version.
	Set    func(name, value string) string
	Delete func(name string)
	// Grant and Revoke are for get, list and watch on the Secret "db".
	Grant, Revoke func()
	DeletePod     func()
}

// patience only ever runs out in a failure.
const patience = 3 * time.Minute

type run struct {
	Server
	client *kube.Client
	pod    kube.Caller
	db     spec.Ref
}

// Run checks each fact in turn, through the driver's own client.
func Run(t *testing.T, server Server) {
	t.Helper()
	client, err := kube.NewClient(server.Driver, kube.NodeAccess{}, metrics.New().APIRequests)
	require.NoError(t, err)
	r := &run{server, client, kube.Caller{Token: server.Token}, spec.Ref{Kind: spec.Secret, Namespace: server.Namespace, Name: "db"}}
	t.Run("a refusal hides whether the object exists", r.refusal)
	t.Run("a grant by name covers that name alone", r.grantByName)
	t.Run("a read is current, and metadata has no data", r.reads)
	t.Run("a watch resumes in order, and outlives its grant", r.watches)
	t.Run("a node's pods are listed one at a time", r.pods)
	t.Run("a token dies with its pod", r.token)
}

func (r *run) reason(ctx context.Context, as kube.Caller) fault.Reason {
	_, err := r.client.GetMetadata(ctx, as, r.db)
	return kube.ReasonOf(err)
}

func (r *run) refusal(t *testing.T) {
	require.NoError(t, r.client.Ready(t.Context(), r.pod))
	assert.Equal(t, fault.Forbidden, r.reason(t.Context(), r.pod))
	assert.Equal(t, fault.Forbidden, r.reason(t.Context(), kube.Caller{Reader: access.Driver}))
	assert.Equal(t, fault.Unauthorized, r.reason(t.Context(), kube.Caller{Token: "made-up"}))
	r.Grant()
	assert.Equal(t, fault.Missing, r.reason(t.Context(), r.pod))
}

func (r *run) grantByName(t *testing.T) {
	r.Set("other", "x")
	list, err := r.client.List(t.Context(), r.pod, r.db)
	require.NoError(t, err)
	assert.Zero(t, meta.LenList(list))

	config := rest.AnonymousClientConfig(r.Driver)
	config.BearerToken = r.Token
	secrets := typedv1.NewForConfigOrDie(config).Secrets(r.Namespace)
	for _, selector := range []string{"", "metadata.name=other"} {
		_, err = secrets.List(t.Context(), metav1.ListOptions{FieldSelector: selector})
		assert.True(t, apierrors.IsForbidden(err), "%q: %v", selector, err)
	}
}

func value(obj runtime.Object) string { return string(obj.(*corev1.Secret).Data["k"]) }

func (r *run) reads(t *testing.T) {
	previous := r.Set("db", "0")
	for _, next := range []string{"1", "2", "3"} {
		version := r.Set("db", next)
		order, err := resourceversion.CompareResourceVersion(previous, version)
		require.NoError(t, err)
		assert.Negative(t, order)
		previous = version

		head, err := r.client.GetMetadata(t.Context(), r.pod, r.db)
		require.NoError(t, err)
		require.IsType(t, &metav1.PartialObjectMetadata{}, head)
		assert.Equal(t, version, head.(metav1.Object).GetResourceVersion())
		whole, err := r.client.Get(t.Context(), r.pod, r.db)
		require.NoError(t, err)
		assert.Equal(t, next, value(whole))
		assert.Equal(t, head.(metav1.Object).GetUID(), whole.(metav1.Object).GetUID())
	}
}

func (r *run) watches(t *testing.T) {
	from := r.Set("db", "before")
	r.Set("db", "missed")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	w, err := r.client.Watch(ctx, r.pod, r.db, metav1.ListOptions{ResourceVersion: from})
	require.NoError(t, err)
	defer w.Stop()
	expect := func(kind watch.EventType, want string) {
		event := <-w.ResultChan()
		require.Equal(t, kind, event.Type)
		require.Equal(t, want, value(event.Object))
	}
	expect(watch.Modified, "missed")

	r.Revoke()
	assert.Equal(t, fault.Forbidden, r.reason(ctx, r.pod))
	r.Set("other", "y")
	r.Set("db", "after")
	expect(watch.Modified, "after")
	r.Delete("db")
	expect(watch.Deleted, "after")
	_, err = r.client.Watch(ctx, r.pod, r.db, metav1.ListOptions{ResourceVersion: from})
	assert.Equal(t, fault.Forbidden, kube.ReasonOf(err))
}

func (r *run) pods(t *testing.T) {
	for node, want := range map[string][]string{r.Node: {r.Pod}, "elsewhere": nil} {
		var names []string
		version, err := r.client.ListPods(t.Context(), node, func(pod *corev1.Pod) {
			if pod.Namespace == r.Namespace {
				names = append(names, pod.Name)
			}
		})
		require.NoError(t, err)
		assert.NotEmpty(t, version)
		assert.Equal(t, want, names)
	}
}

func (r *run) token(t *testing.T) {
	r.DeletePod()
	// A real server remembers a token for some seconds.
	assert.Eventually(t, func() bool { return r.reason(t.Context(), r.pod) == fault.Unauthorized }, patience, 500*time.Millisecond)
}
