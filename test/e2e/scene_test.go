//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/cluster"
)

// account is the ServiceAccount that each scene has, and that its pods use.
const account = "app"

// data is the keys of an object, the attributes of a volume, or its files.
type data = map[string]string

// scene is a test with a namespace.
type scene struct {
	*testing.T
	namespace string
}

// parallel is for a test that runs beside others.
func parallel(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	return newScene(t)
}

// alone is for a test that disturbs the driver or reads its node-wide metrics.
// It starts when the driver has no volumes.
func alone(t *testing.T) *scene {
	t.Helper()
	s := newScene(t)
	s.waitMetric("keymount_volumes", 0)
	return s
}

// newScene creates a namespace that goes when the test ends.
func newScene(t *testing.T) *scene {
	t.Helper()
	prefix := fmt.Sprintf("%.50s-", regexp.MustCompile("[^a-z0-9]+").ReplaceAllString(strings.ToLower(t.Name()), "-"))
	created, err := admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix}}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx := context.Background()
		assert.NoError(t, admin.CoreV1().Namespaces().Delete(ctx, created.Name, metav1.DeleteOptions{}))
		// The namespace's controller would take several seconds to get to them.
		assert.NoError(t, admin.CoreV1().Pods(created.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	s := sceneIn(t, created.Name)
	s.serviceAccount(account)
	return s
}

// sceneIn uses a namespace that exists. When the test ends it searches the
// Events there for leaks, and shows the warnings if the test failed.
func sceneIn(t *testing.T, namespace string) *scene {
	t.Cleanup(func() {
		events, err := admin.CoreV1().Events(namespace).List(context.Background(), metav1.ListOptions{})
		require.NoError(t, err)
		for _, event := range events.Items {
			assert.NoError(t, leaks.In("the Event "+event.Name, []byte(event.Message)))
			if t.Failed() && event.Type == corev1.EventTypeWarning {
				t.Logf("%s: %s: %s", event.InvolvedObject.Name, event.Reason, event.Message)
			}
		}
	})
	return &scene{t, namespace}
}

// until waits for check to return nil.
func (s *scene) until(check func() error) {
	s.Helper()
	require.NoError(s, cluster.Until(s.Context(), check))
}

// kubectl runs kubectl in the scene's namespace.
func (s *scene) kubectl(args ...string) string {
	s.Helper()
	out, err := admin.Kubectl(s.Context(), append([]string{"--namespace", s.namespace}, args...)...)
	require.NoError(s, err)
	return out
}

// deleteAtEnd is for objects outside a namespace of the test's own.
func (s *scene) deleteAtEnd(args ...string) {
	s.Cleanup(func() {
		_, err := admin.Kubectl(context.Background(), append([]string{"delete", "--ignore-not-found", "--namespace", s.namespace}, args...)...)
		assert.NoError(s, err)
	})
}

func (s *scene) serviceAccount(name string) {
	s.Helper()
	put(s, admin.CoreV1().ServiceAccounts(s.namespace), &corev1.ServiceAccount{ObjectMeta: named(name), AutomountServiceAccountToken: new(false)})
}

// secret creates a Secret or replaces its keys.
func (s *scene) secret(name string, keys data) {
	s.Helper()
	secret := &corev1.Secret{ObjectMeta: named(name), Data: map[string][]byte{}}
	for key, value := range keys {
		secret.Data[key] = []byte(value)
	}
	put(s, admin.CoreV1().Secrets(s.namespace), secret)
}

// configMap creates a ConfigMap or replaces its keys.
func (s *scene) configMap(name string, keys data) {
	s.Helper()
	put(s, admin.CoreV1().ConfigMaps(s.namespace), &corev1.ConfigMap{ObjectMeta: named(name), Data: keys})
}

// grant lets the scene's account read the Secrets and ConfigMaps of these names.
func (s *scene) grant(names ...string) {
	s.Helper()
	s.grantTo(s, names...)
}

// grantTo is grant for the account of another scene.
func (s *scene) grantTo(reader *scene, names ...string) {
	s.Helper()
	put(s, admin.RbacV1().Roles(s.namespace), &rbacv1.Role{ObjectMeta: named(reader.namespace), Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{""}, Resources: []string{"secrets", "configmaps"}, ResourceNames: names, Verbs: []string{"get", "list", "watch"},
	}}})
	put(s, admin.RbacV1().RoleBindings(s.namespace), &rbacv1.RoleBinding{
		ObjectMeta: named(reader.namespace),
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: reader.namespace},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: reader.namespace, Name: account}},
	})
	s.waitAccess(reader.namespace, account, names[0], true)
}

// revoke undoes grant, and waits until the API server denies the Secret "db".
func (s *scene) revoke() {
	s.Helper()
	require.NoError(s, admin.RbacV1().RoleBindings(s.namespace).Delete(s.Context(), s.namespace, metav1.DeleteOptions{}))
	s.waitAccess(s.namespace, account, "db", false)
}

// waitAccess waits until a ServiceAccount may, or may not, get one of the scene's Secrets.
func (s *scene) waitAccess(namespace, serviceAccount, secret string, want bool) {
	s.Helper()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               "system:serviceaccount:" + namespace + ":" + serviceAccount,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: s.namespace, Verb: "get", Resource: "secrets", Name: secret},
	}}
	s.until(func() error {
		answer, err := admin.AuthorizationV1().SubjectAccessReviews().Create(s.Context(), review, metav1.CreateOptions{})
		if err == nil && answer.Status.Allowed != want {
			return fmt.Errorf("%s may get the Secret %s: %t", review.Spec.User, secret, !want)
		}
		return err
	})
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

type writer[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

// put replaces an object, or creates it.
func put[T any](s *scene, client writer[T], object T) {
	s.Helper()
	_, err := client.Update(s.Context(), object, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(s.Context(), object, metav1.CreateOptions{})
	}
	require.NoError(s, err)
}
