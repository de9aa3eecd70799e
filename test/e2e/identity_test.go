//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/keymount/keymount/test/cluster"
)

// beside adds a built-in volume that no container mounts.
func beside(name string, source corev1.VolumeSource) option {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
}

func besideSecret(secret string) option {
	return beside("source", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}})
}

func TestPodGetsNothingThatOnlyAnotherPodNames(t *testing.T) {
	s, other := parallel(t), newScene(t)
	s.secret("theirs", data{"password": marked("theirs"), "user": "u"})
	s.secret("own", data{"password": marked("own")})
	s.configMap("theirs", data{"k": "v"})
	owner := s.start("owner", volume("v", data{"from": "source"}), besideSecret("theirs"))

	ownCompanion, theirs := besideSecret("own"), volume("v", data{"secretName": "theirs"})
	refused := map[*pod]string{
		s.create("by-name", theirs, ownCompanion):                                                                                                     "PermissionDenied",
		s.create("optional", volume("v", data{"secretName": "theirs", "optional": "true"}), ownCompanion):                                             "PermissionDenied",
		s.create("no-such-volume", volume("v", data{"from": "source"})):                                                                               "InvalidArgument",
		s.create("theirs", volume("v", data{"secretName": "$(POD_NAME)"}), ownCompanion):                                                              "PermissionDenied",
		s.create("mixed", volume("v", data{"sources": "[{volume: {name: source}}, {secret: {name: theirs, directory: d}}]"}), ownCompanion):           "PermissionDenied",
		s.create("composed", volume("v", data{"sources": "[{file: {path: f, format: json, envFrom: [{secretRef: {name: theirs}}]}}]"}), ownCompanion): "PermissionDenied",
		s.create("other-kind", theirs, beside("source", corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "theirs"}},
		})): "PermissionDenied",
		other.create("across", volume("v", data{"sources": "[{secret: {name: theirs, namespace: " + s.namespace + "}}]"}), besideSecret("theirs")): "PermissionDenied",
		other.create("same-name", volume("v", data{"from": "source"}), besideSecret("theirs")):                                                     "NotFound",
		other.create("forged", besideSecret("theirs"), volume("v", data{
			"from": "source", "csi.storage.k8s.io/pod.name": owner.name, "csi.storage.k8s.io/pod.namespace": s.namespace, "csi.storage.k8s.io/pod.uid": string(owner.uid),
		})): "NotFound",
	}
	for p, code := range refused {
		p.refused(code)
	}
	s.secret("theirs", data{"password": marked("rotated")})
	owner.waitFiles("/v", data{"password": marked("rotated")})
}

func authorize(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	review, err := admin.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: a.GetUser().GetName(), Groups: a.GetUser().GetGroups(),
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: a.GetVerb(), Group: a.GetAPIGroup(), Resource: a.GetResource(), Subresource: a.GetSubresource(), Namespace: a.GetNamespace(), Name: a.GetName(),
		},
	}}, metav1.CreateOptions{})
	if err != nil || !review.Status.Allowed {
		return authorizer.DecisionNoOpinion, "", err
	}
	return authorizer.DecisionAllow, "", nil
}

func authenticated(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		review, err := admin.AuthenticationV1().TokenReviews().Create(r.Context(), &authenticationv1.TokenReview{
			Spec: authenticationv1.TokenReviewSpec{Token: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")},
		}, metav1.CreateOptions{})
		if err != nil || !review.Status.Authenticated {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		who := &user.DefaultInfo{Name: review.Status.User.Username, Groups: review.Status.User.Groups, Extra: map[string][]string{}}
		for key, values := range review.Status.User.Extra {
			who.Extra[key] = values
		}
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r.WithContext(request.WithUser(r.Context(), who)))
	})
}

// serveImpersonation puts Kubernetes 1.36's filter in front of this cluster's
// API server, which still authenticates, authorizes and answers every request.
func (s *scene) serveImpersonation() (port int) {
	asAdmin, err := rest.TransportFor(admin.Config)
	require.NoError(s, err)
	server, err := url.Parse(admin.Config.Host)
	require.NoError(s, err)
	proxy := &httputil.ReverseProxy{Transport: asAdmin, FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(server)
		who, _ := request.UserFrom(r.In.Context())
		r.Out.Header.Set(transport.ImpersonateUserHeader, who.GetName())
		r.Out.Header[transport.ImpersonateGroupHeader] = who.GetGroups()
	}}
	handler := impersonation.WithConstrainedImpersonation(proxy, authorizer.AuthorizerFunc(authorize), scheme.Codecs)
	handler = filters.WithRequestInfo(authenticated(handler), &request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")})

	listener, err := new(net.ListenConfig).Listen(s.Context(), "tcp", server.Host+":0")
	require.NoError(s, err)
	front := &http.Server{Handler: handler, ReadHeaderTimeout: cluster.Patience}
	go func() {
		_ = front.ServeTLS(listener, filepath.Join(admin.Dir, "certs/apiserver.crt"), filepath.Join(admin.Dir, "certs/apiserver.key"))
	}()
	s.Cleanup(func() { _ = front.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestImpersonationReadsWhatItsOwnNodeMayAndWritesNothing(t *testing.T) {
	s := alone(t)
	port := s.serveImpersonation()
	driver := s.upgradeDuring("nodeAccess.kubeconfig=", "nodeAccess.impersonate=true", "apiServer.host=10.96.0.1", fmt.Sprint("apiServer.port=", port))
	for _, name := range []string{"db", "unnamed", "elsewhere"} {
		s.secret(name, data{"password": marked("first")})
	}
	s.kubectl("label", "namespace", s.namespace, "keymount.dev/live=true")
	p := s.start("app", anyVolume("creds", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "db"}}))
	s.follows("second", p)
	far := s.create("far", besideSecret("elsewhere"), func(p *corev1.Pod) { p.Spec.NodeName = "node2" })
	defer far.forceDelete()

	config := driver.config()
	config.Host = fmt.Sprint(config.Host, ":", port)
	as := func(who rest.ImpersonationConfig) kubernetes.Interface {
		config.Impersonate = who
		return kubernetes.NewForConfigOrDie(config)
	}
	ctx, node := t.Context(), as(rest.ImpersonationConfig{UserName: "system:node:" + cluster.NodeName})
	get := func(client kubernetes.Interface, name string) error {
		return second(client.CoreV1().Secrets(s.namespace).Get(ctx, name, metav1.GetOptions{}))
	}
	require.NoError(t, get(node, "db"))
	for attempt, err := range map[string]error{
		"as itself":               get(as(rest.ImpersonationConfig{}), "db"),
		"a Secret of no pod":      get(node, "unnamed"),
		"another node's Secret":   get(node, "elsewhere"),
		"as another node":         get(as(rest.ImpersonationConfig{UserName: "system:node:node2"}), "elsewhere"),
		"as a user":               get(as(rest.ImpersonationConfig{UserName: "admin"}), "db"),
		"with a group":            get(as(rest.ImpersonationConfig{UserName: "system:node:" + cluster.NodeName, Groups: []string{"system:masters"}}), "unnamed"),
		"every Secret":            second(node.CoreV1().Secrets(s.namespace).List(ctx, metav1.ListOptions{})),
		"a token for a pod":       second(node.CoreV1().ServiceAccounts(s.namespace).CreateToken(ctx, account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})),
		"changing its node":       second(node.CoreV1().Nodes().Patch(ctx, cluster.NodeName, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})),
		"changing a pod's status": second(node.CoreV1().Pods(s.namespace).Patch(ctx, p.name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{}, "status")),
		"deleting a pod":          node.CoreV1().Pods(s.namespace).Delete(ctx, p.name, metav1.DeleteOptions{}),
		"writing an Event":        second(node.CoreV1().Events(s.namespace).Create(ctx, &corev1.Event{ObjectMeta: named("e")}, metav1.CreateOptions{})),
	} {
		assert.True(t, apierrors.IsForbidden(err), "%s: %v", attempt, err)
	}
	p.remove()
}

func second[T any](_ T, err error) error { return err }
