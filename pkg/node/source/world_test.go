//go:build linux

package source

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/fakeclock"
)

func TestMain(m *testing.M) {
	fakeclock.Prepare()
	os.Exit(m.Run())
}

const (
	driverUser = "driver"
	nodeUser   = "system:node:node-1"
	dozens     = 40
)

// world is a cache and an API server on a fake clock.
type world struct {
	*testing.T
	api    *fakeapi.Server
	client *kube.Client
	budget *budget.Budget
	cache  *Cache
	// nodeToken is the node's credential.
	nodeToken string
}

func inWorld(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, api: fakeapi.InMemory(), budget: budget.New(64 << 20)}
		t.Cleanup(func() {
			w.api.Close()
			time.Sleep(time.Minute) // A closed entry's last timers run out.
			require.Zero(t, w.budget.Usage().Used)
		})
		instruments := metrics.New()
		w.nodeToken = w.api.Token(nodeUser)
		var err error
		w.client, err = kube.NewClient(w.api.Config(w.api.Token(driverUser)), kube.NodeAccess{Config: w.api.Config(w.nodeToken)}, instruments.APIRequests)
		require.NoError(t, err)
		w.api.Grant(fakeapi.Read(nodeUser, fakeapi.Secrets, "", "")...)
		w.api.Grant(fakeapi.Read(driverUser, fakeapi.Pods, "", "")...)
		w.cache = NewCache(w.client, w.budget, instruments.Watches)
		test(w)
	})
}

// pass lets time go by, and then lets everything come to rest.
func (*world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) heal() { require.NoError(w, w.api.Heal()) }

func (w *world) set(namespace, name, value string) {
	w.api.Apply(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, StringData: map[string]string{"k": value}})
}

// during returns the requests that are answered while do runs.
func (w *world) during(do func()) []fakeapi.Request {
	synctest.Wait()
	before := len(w.api.Requests())
	do()
	synctest.Wait()
	return w.api.Requests()[before:]
}

func verbs(requests []fakeapi.Request) map[string]int {
	count := map[string]int{}
	for _, r := range requests {
		count[r.Verb]++
	}
	return count
}

func isGet(r fakeapi.Request) bool { return r.Verb == "get" }

// reader stands in for a volume of one Secret. It notes all that it is told.
type reader struct {
	*Subscription
	w               *world
	namespace, name string
	token           Token

	mu      sync.Mutex
	values  []string
	reasons []fault.Reason
}

func grant(namespace string) []fakeapi.Rule {
	return fakeapi.Read(fakeapi.ServiceAccount(namespace, "app"), fakeapi.Secrets, namespace, "")
}

// subscribe returns a reader, with a grant, that has not asked for anything yet.
func (w *world) subscribe(as access.Reader, namespace, name string) *reader {
	r := &reader{w: w, namespace: namespace, name: name}
	identity := Identity{Namespace: namespace, Reader: as}
	if as == access.Pod {
		identity.ServiceAccount = "app"
		w.api.Grant(grant(namespace)...)
		r.token.Set(w.api.Token(fakeapi.ServiceAccount(namespace, "app")), time.Now())
	}
	r.Subscription = w.cache.Subscribe(identity, spec.Ref{Kind: spec.Secret, Namespace: namespace, Name: name},
		&Subscriber{Token: &r.token, Notify: r.note, Recheck: true})
	w.Cleanup(r.Close)
	return r
}

func (r *reader) note(time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.State()
	if state.Object != nil {
		r.values = append(r.values, string(state.Object.Data["k"]))
	}
	if err := errors.Join(state.Err, state.WatchErr); err != nil {
		r.reasons = append(r.reasons, fault.ReasonOf(err))
	}
}

func (r *reader) confirm() error {
	return errors.Join(Confirm(r.w.Context(), []*Subscription{r.Subscription})...)
}

func (r *reader) confirmAsync() (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- r.confirm() }()
	synctest.Wait()
	return func() error { return <-result }
}

// running returns readers of count Secrets that hold "1", with steady watches.
func (w *world) running(as access.Reader, namespace string, count int) (readers []*reader) {
	for i := range count {
		name := fmt.Sprint("s", i)
		w.set(namespace, name, "1")
		r := w.subscribe(as, namespace, name)
		require.NoError(w, r.confirm())
		readers = append(readers, r)
	}
	w.pass(2 * steadyAfter)
	return readers
}

func (w *world) setAll(readers []*reader, value string) {
	for _, r := range readers {
		w.set(r.namespace, r.name, value)
	}
}

func (r *reader) value() string { return string(r.State().Object.Data["k"]) }

// fresh requires every reader to hold the value, and to have no complaint.
func (w *world) fresh(value string, readers ...*reader) {
	w.Helper()
	synctest.Wait()
	for _, r := range readers {
		require.NoError(w, errors.Join(r.State().Err, r.State().WatchErr))
		require.Equal(w, value, r.value(), r.name)
	}
}

func (r *reader) everFailed(reason fault.Reason) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.reasons, reason)
}

func (r *reader) seen() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Compact(slices.Clone(r.values))
}

// eachReader runs a test as a pod and as the node.
func eachReader(t *testing.T, test func(*world, access.Reader)) {
	t.Helper()
	for name, as := range map[string]access.Reader{"pod": access.Pod, "node": access.Node} {
		t.Run(name, func(t *testing.T) { inWorld(t, func(w *world) { test(w, as) }) })
	}
}
