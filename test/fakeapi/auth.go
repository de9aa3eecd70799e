package fakeapi

import (
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
)

// TokenPrefix starts every token, so that one search finds any that leaks.
const TokenPrefix = "t0ken-Zq7xW4pL-"

type credential struct {
	user    string
	expires time.Time
	pod     key // zero unless the token is bound to a pod
	podUID  types.UID
}

// Rule lets a user use one verb. An empty Namespace or Name matches all.
type Rule struct {
	User, Verb, Resource, Namespace, Name string
}

// ServiceAccount is the user name of a ServiceAccount.
func ServiceAccount(namespace, name string) string {
	return "system:serviceaccount:" + namespace + ":" + name
}

// Read is the rules for get, list and watch.
func Read(user, resource, namespace, name string) []Rule {
	return []Rule{
		{user, "get", resource, namespace, name},
		{user, "list", resource, namespace, name},
		{user, "watch", resource, namespace, name},
	}
}

// Grant adds rules.
func (s *Server) Grant(rules ...Rule) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, rule := range rules {
		s.rules[rule] = struct{}{}
	}
}

// Revoke removes rules. As on a real server, open watches go on.
func (s *Server) Revoke(rules ...Rule) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, rule := range rules {
		delete(s.rules, rule)
	}
}

// Token issues a token for the user that is valid for a day.
func (s *Server) Token(user string) string {
	return s.issue(credential{user: user, expires: time.Now().Add(24 * time.Hour)})
}

// PodToken issues a token for the pod's ServiceAccount. It is valid until it
// expires or the pod is deleted.
func (s *Server) PodToken(pod *corev1.Pod, expires time.Time) string {
	return s.issue(credential{
		user:    ServiceAccount(pod.Namespace, pod.Spec.ServiceAccountName),
		expires: expires,
		pod:     key{Pods, pod.Namespace, pod.Name},
		podUID:  pod.UID,
	})
}

// Certificate issues a client certificate for the user, in PEM with its key.
// ExpireToken takes the token to end its validity.
func (s *Server) Certificate(user string) (pair []byte, token string, err error) {
	chain, key, err := cert.GenerateSelfSignedCertKey("client", nil, nil)
	if err != nil {
		return nil, "", err
	}
	leaf, _ := pem.Decode(chain)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tokens[string(leaf.Bytes)] = credential{user: user, expires: time.Now().Add(24 * time.Hour)}
	return append(chain, key...), string(leaf.Bytes), nil
}

// ExpireToken ends a token's validity now.
func (s *Server) ExpireToken(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.tokens[token]
	c.expires = time.Time{}
	s.tokens[token] = c
}

func (s *Server) issue(c credential) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	token := TokenPrefix + rand.Text()
	s.tokens[token] = c
	return token
}

func (s *Server) authenticate(c credential) error {
	pod, exists := s.store.objects[c.pod]
	if time.Now().After(c.expires) || c.podUID != "" && (!exists || pod.GetUID() != c.podUID) {
		return apierrors.NewUnauthorized("Unauthorized")
	}
	return nil
}

func (s *Server) authorize(r Request) error {
	for _, namespace := range []string{r.Namespace, ""} {
		for _, name := range []string{r.Name, ""} {
			if _, ok := s.rules[Rule{r.User, r.Verb, r.Resource, namespace, name}]; ok {
				return nil
			}
		}
	}
	reason := fmt.Sprintf(`User %q cannot %s resource %q in API group "" in the namespace %q`,
		r.User, r.Verb, r.Resource, r.Namespace)
	return apierrors.NewForbidden(corev1.Resource(r.Resource), r.Name, errors.New(reason))
}
