package contract

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/fakeapi"
)

func TestFakeAPIServer(t *testing.T) {
	api, err := fakeapi.Start()
	require.NoError(t, err)
	defer api.Close()
	api.Grant(fakeapi.Read("driver", fakeapi.Pods, "", "")...)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", UID: "1"}, Spec: corev1.PodSpec{NodeName: "n", ServiceAccountName: "app"}}
	api.Apply(pod)
	grant := fakeapi.Read(fakeapi.ServiceAccount("ns", "app"), fakeapi.Secrets, "ns", "db")
	Run(t, Server{
		Driver: api.Config(api.Token("driver")), Namespace: "ns", Pod: "p", Node: "n", Token: api.PodToken(pod, time.Now().Add(time.Hour)),
		Set: func(name, value string) string {
			return api.Apply(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, StringData: map[string]string{"k": value}})
		},
		Delete:    func(name string) { api.Delete(fakeapi.Secrets, "ns", name) },
		Grant:     func() { api.Grant(grant...) },
		Revoke:    func() { api.Revoke(grant...) },
		DeletePod: func() { api.Delete(fakeapi.Pods, "ns", "p") },
	})
}
