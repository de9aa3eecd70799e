//go:build linux

package kube

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	protobufserializer "k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/test/fakeapi"
)

func newClient(t *testing.T, config *rest.Config) *Client {
	t.Helper()
	client, err := NewClient(config, NodeAccess{}, metrics.New().APIRequests)
	require.NoError(t, err)
	return client
}

func TestReplacedCAIsFollowedByEveryIdentity(t *testing.T) {
	api, err := fakeapi.Start()
	require.NoError(t, err)
	defer api.Close()
	api.Apply(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "db"}})
	api.Grant(fakeapi.Read("reader", fakeapi.Secrets, "", "")...)
	config, file := api.Config(api.Token("reader")), filepath.Join(t.TempDir(), "ca.crt")
	require.NoError(t, os.WriteFile(file, config.CAData, 0o600))
	config.CAData, config.CAFile = nil, file
	require.NoError(t, api.ReplaceCA())
	now := time.Now()

	synctest.Test(t, func(t *testing.T) {
		defer api.Down() // Open connections would keep the test from ending.
		time.Sleep(time.Until(now))
		client := newClient(t, config)
		get := func(as access.Reader) error {
			_, err := client.Get(t.Context(), Caller{as, config.BearerToken}, spec.Ref{Kind: spec.Secret, Namespace: "a", Name: "db"})
			return err
		}
		require.ErrorContains(t, get(access.Pod), "unknown authority")
		require.NoError(t, os.WriteFile(file, api.Config("").CAData, 0o600))
		time.Sleep(5 * time.Minute)
		require.NoError(t, get(access.Pod))
		require.NoError(t, get(access.Driver))
	})
}

func TestNamespaceThatRefusesEventsDelaysNoOther(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			api := fakeapi.InMemory()
			defer api.Close()
			api.Grant(fakeapi.Rule{User: "driver", Verb: "create", Resource: fakeapi.Events})
			api.FailSome(code, func(r fakeapi.Request) bool { return r.Namespace == "closed" })
			events := NewEvents(t.Context(), newClient(t, api.Config(api.Token("driver"))), "keymount", "node-1")
			for i := range 15 {
				require.True(t, events.Record(corev1.ObjectReference{Namespace: "closed", UID: types.UID(fmt.Sprint(i))}, "Warning", "VolumeStale", ""))
			}
			synctest.Wait()
			events.Record(corev1.ObjectReference{Namespace: "open", UID: "p"}, "Warning", "VolumeStale", "")
			synctest.Wait()
			require.Len(t, api.Events(), 1, code)
		})
	}
}

func TestEventsOutlastAnOutageInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.InMemory()
		defer api.Close()
		api.Grant(fakeapi.Rule{User: "driver", Verb: "create", Resource: fakeapi.Events})
		events := NewEvents(t.Context(), newClient(t, api.Config(api.Token("driver"))), "keymount", "node-1")
		api.Down()
		for _, reason := range []string{"First", "Second"} {
			events.Record(corev1.ObjectReference{Namespace: "a", UID: "p"}, "Warning", reason, "")
		}
		time.Sleep(time.Minute)
		require.NoError(t, api.Heal())
		api.Fail(http.StatusForbidden) // It is starting.
		time.Sleep(10 * time.Second)
		require.NoError(t, api.Heal())
		time.Sleep(5 * time.Second)
		written := api.Events()
		require.Len(t, written, 2)
		require.Equal(t, "First", written[0].Reason)
		require.Less(t, written[0].ResourceVersion, written[1].ResourceVersion)
	})
}

func encodedPodList(t require.TestingT, names ...string) []byte {
	list := &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
	for _, name := range names {
		list.Items = append(list.Items, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Args: slices.Repeat([]string{"x"}, 100)}}},
		})
	}
	encoded, err := runtime.Encode(protobufserializer.NewSerializer(nil, nil), list)
	require.NoError(t, err)
	return encoded
}

func TestPodListIsWholeOrAnError(t *testing.T) {
	encoded := encodedPodList(t, "a", "b", "c")
	for size := range len(encoded) + 1 {
		var names []string
		version, err := decodePodList(bytes.NewReader(encoded[:size]), func(pod *corev1.Pod) {
			require.Len(t, pod.Spec.Containers, 1)
			require.Empty(t, pod.Spec.Containers[0].Args)
			names = append(names, pod.Name)
		})
		if err == nil || size == len(encoded) {
			require.NoError(t, err)
			require.Equal(t, "7", version)
			require.Equal(t, []string{"a", "b", "c"}, names, "cut at %d", size)
		}
	}
}

func FuzzDecodePodList(f *testing.F) {
	f.Add(encodedPodList(f))
	f.Add(encodedPodList(f, "a", "b"))
	f.Fuzz(func(t *testing.T, data []byte) {
		pods := 0
		version, err := decodePodList(bytes.NewReader(data), func(*corev1.Pod) { pods++ })
		require.LessOrEqual(t, pods, len(data)/2)
		require.True(t, err != nil || version != "")
	})
}
