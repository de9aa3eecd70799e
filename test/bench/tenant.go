package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/harness"
)

// changingKey is the key that an update changes.
const changingKey = "key0"

// workload describes a tenant. The zero of each field means the usual: one
// ServiceAccount, and one Secret of four 1 KB keys that every pod mounts whole.
type workload struct {
	pods, accounts, secrets int
	data                    map[string][]byte
	attributes              func(pod int) map[string]string
	subPath                 string
	// file is the one that shows changingKey.
	file       string
	secretType corev1.SecretType
	// companions are further volumes of each pod.
	companions []corev1.Volume
	// servicePorts, if any, are those of the Service "db".
	servicePorts []corev1.ServicePort
	// server is the driver's way to the API server, if that is not direct.
	server string
}

// tenant is a namespace with a workload's Secrets, accounts and grants.
type tenant struct {
	*bench
	workload
	namespace string
	updates   atomic.Int64
}

var secretNames = regexp.MustCompile(`secret-\d+`)

func secretName(i int) string  { return fmt.Sprint("secret-", i) }
func accountName(i int) string { return fmt.Sprint("account-", i) }

func keys(n, size int) map[string][]byte {
	data := map[string][]byte{}
	for i := range n {
		data[fmt.Sprint("key", i)] = bytes.Repeat([]byte("x"), size)
	}
	return data
}

func (b *bench) newTenant(ctx context.Context, w workload) (*tenant, error) {
	w.accounts, w.secrets, w.file = max(w.accounts, 1), max(w.secrets, 1), cmp.Or(w.file, changingKey)
	if w.data == nil {
		w.data = keys(4, 1024)
	}
	if w.attributes == nil {
		w.attributes = func(i int) map[string]string { return map[string]string{"secretName": secretName(i % w.secrets)} }
	}
	namespace, err := b.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	t := &tenant{bench: b, workload: w, namespace: namespace.Name}
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "reader"}, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "list", "watch"}, ResourceNames: make([]string, w.secrets),
	}}}
	return t, inOrder(
		func() error {
			return each(w.secrets, concurrency, func(i int) error {
				role.Rules[0].ResourceNames[i] = secretName(i)
				return create(ctx, b.CoreV1().Secrets(t.namespace), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: secretName(i)}, Type: w.secretType, Data: w.data})
			})
		},
		func() error {
			if len(w.servicePorts) == 0 {
				return nil
			}
			return create(ctx, b.CoreV1().Services(t.namespace), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: corev1.ServiceSpec{Ports: w.servicePorts}})
		},
		func() error { return create(ctx, b.RbacV1().Roles(t.namespace), role) },
		func() error {
			return create(ctx, b.RbacV1().RoleBindings(t.namespace), &rbacv1.RoleBinding{
				ObjectMeta: role.ObjectMeta,
				RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role.Name},
				Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:" + t.namespace}},
			})
		},
		func() error {
			return each(w.accounts, concurrency, func(i int) error { return t.addAccount(ctx, accountName(i)) })
		},
	)
}

type creator[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

func create[T any](ctx context.Context, client creator[T], object T) error {
	_, err := client.Create(ctx, object, metav1.CreateOptions{})
	return err
}

func (t *tenant) addAccount(ctx context.Context, name string) error {
	return create(ctx, t.CoreV1().ServiceAccounts(t.namespace), &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Name: name}, AutomountServiceAccountToken: new(false),
	})
}

// token is bound to the pod, if there is one.
func (t *tenant) token(ctx context.Context, account string, pod *corev1.Pod) (authenticationv1.TokenRequestStatus, error) {
	request := &authenticationv1.TokenRequest{}
	if pod != nil {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	answer, err := t.CoreV1().ServiceAccounts(t.namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	return answer.Status, err
}

// pod returns the workload's ith pod, yet to be created.
func (t *tenant) pod(i int, node string) *corev1.Pod {
	pod := harness.NewPod(fmt.Sprint("pod-", i), t.attributes(i))
	pod.Spec.NodeName, pod.Spec.ServiceAccountName = node, accountName(i%t.accounts)
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	pod.Spec.Volumes = append(pod.Spec.Volumes, t.companions...)
	pod.Spec.Containers[0].Image = cluster.Busybox
	pod.Spec.Containers[0].VolumeMounts[0].SubPath = t.subPath
	return pod
}

// nextMark returns text that no value has had.
func (t *tenant) nextMark() []byte { return fmt.Appendf(nil, "v%07d", t.updates.Add(1)) }

// change returns a request, encoded and ready to send, that puts mark in a Secret.
func (t *tenant) change(secret int, mark []byte) *rest.Request {
	data := maps.Clone(t.data)
	data[changingKey] = bytes.Clone(data[changingKey])
	copy(data[changingKey], mark)
	return t.CoreV1().RESTClient().Put().Namespace(t.namespace).Resource("secrets").Name(secretName(secret)).
		Body(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: secretName(secret)}, Type: t.secretType, Data: data})
}

// update changes a Secret, and adds the time from sending that until all the volumes show it.
func (t *tenant) update(ctx context.Context, took *samples, secret int, volumes []string) error {
	mark := t.nextMark()
	request := t.change(secret, mark)
	return untilShown(ctx, took, volumes, t.file, mark, func() error { return request.Do(ctx).Error() })
}

// notified changes a Secret, and adds the time from sending that until a bare watch has the new version.
func (t *tenant) notified(ctx context.Context, took *samples) error {
	secrets, options := t.CoreV1().Secrets(t.namespace), metav1.SingleObject(metav1.ObjectMeta{Name: secretName(0)})
	list, err := secrets.List(ctx, options)
	if err != nil {
		return err
	}
	options.ResourceVersion = list.ResourceVersion
	events, err := secrets.Watch(ctx, options)
	if err != nil {
		return err
	}
	defer events.Stop()
	request := t.change(0, t.nextMark())
	return took.time(func() error {
		if err := request.Do(ctx).Error(); err != nil {
			return err
		}
		if event := <-events.ResultChan(); event.Type != watch.Modified {
			return fmt.Errorf("the watch sent %q", event.Type)
		}
		return nil
	})
}

// remove deletes the pods and Secrets. The namespace stays, because deleting it
// would keep the controllers busy during the next scenario.
func (t *tenant) remove(ctx context.Context, grace time.Duration) error {
	ctx = context.WithoutCancel(ctx)
	pods := t.CoreV1().Pods(t.namespace)
	return errors.Join(
		pods.DeleteCollection(ctx, *metav1.NewDeleteOptions(int64(grace.Seconds())), metav1.ListOptions{}),
		cluster.Until(ctx, func() error {
			left, err := pods.List(ctx, metav1.ListOptions{})
			if err == nil && len(left.Items) > 0 {
				return fmt.Errorf("%d pods are left in %s", len(left.Items), t.namespace)
			}
			return err
		}),
		t.CoreV1().Secrets(t.namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
	)
}
