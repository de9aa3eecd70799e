//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/cluster"
)

func TestPodWithoutGrantGetsNothingFromTheCache(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("1")})
	s.configMap("settings", data{"host": "db"})
	s.grant("db", "settings")
	creds := volume("creds", data{"sources": "- secret: {name: db}\n- configMap: {name: settings}"})
	s.start("granted", creds)

	s.serviceAccount("other")
	p := s.create("other", creds, func(p *corev1.Pod) { p.Spec.ServiceAccountName = "other" })
	t.Log(p.refused("PermissionDenied", "/db", "/settings", "no container mounts", "keymount rbac"))

	s.kubectl("create", "rolebinding", "other", "--role="+s.namespace, "--serviceaccount="+s.namespace+":other")
	assert.Equal(t, data{"password": marked("1"), "host": "db"}, s.ready("other").files("/creds"))
	s.secret("db", data{"password": marked("2")})
	p.waitFile("/creds/password", marked("2"))
	s.waitAccess(s.namespace, "other", "another-secret", false)
}

func TestRotationAfterRevocationDoesNotArrive(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("1")})
	s.grant("db")
	creds := volume("creds", data{"secretName": "db"})
	p := s.start("app", creds)

	s.revoke()
	s.secret("db", data{"password": marked("2")})
	p.event("VolumeStale", "/db")
	p.sync()
	late := s.create("late", creds)
	late.refused("PermissionDenied")
	assert.Equal(t, data{"password": marked("1")}, p.files("/creds"))

	s.grant("db")
	p.waitFile("/creds/password", marked("2"))
	p.event("VolumeRecovered")
}

func TestAnotherNamespaceNeedsAGrantThere(t *testing.T) {
	s, certs := parallel(t), newScene(t)
	certs.secret("tls", data{"key": marked("theirs")})
	s.secret("tls", data{"key": marked("ours")})
	s.grant("tls")
	p := s.create("app", volume("tls", data{"sources": "- secret: {name: tls, namespace: " + certs.namespace + "}"}))
	p.refused("PermissionDenied", certs.namespace+"/tls", "needs a grant there")

	certs.grantTo(s, "tls")
	assert.Equal(t, data{"key": marked("theirs")}, s.ready("app").files("/tls"))
}

func TestTrustedNamespaceReachesOnlyItself(t *testing.T) {
	s, trusted := parallel(t), sceneIn(t, trustedNamespace)
	trusted.deleteAtEnd("pods", "own", "outward")
	trusted.serviceAccount(account)
	trusted.secret("own", data{"password": marked("own")})
	s.secret("foreign", data{"password": marked("foreign")})
	assert.Equal(t, data{"password": marked("own")}, trusted.start("own", volume("v", data{"secretName": "own"})).files("/v"))

	// The driver's account may read this one, but must not do so for a pod elsewhere.
	s.create("inward", volume("v", data{"sources": "- secret: {name: own, namespace: " + trustedNamespace + "}"})).refused("PermissionDenied")

	// Nor for a trusted pod in another namespace, even if the account could.
	s.kubectl("create", "rolebinding", "driver", "--clusterrole=edit", "--serviceaccount="+cluster.DriverNamespace+":keymount")
	s.waitAccess(cluster.DriverNamespace, "keymount", "foreign", true)
	trusted.create("outward", volume("v", data{"sources": "- secret: {name: foreign, namespace: " + s.namespace + "}"})).refused("PermissionDenied")
	s.grantTo(trusted, "foreign")
	assert.Equal(t, data{"password": marked("foreign")}, trusted.ready("outward").files("/v"))

	trusted.secret("own", data{"password": marked("rotated")})
	trusted.ready("own").waitFile("/v/password", marked("rotated"))
}

func TestForgedPodAttributesGainNothing(t *testing.T) {
	s, victims := parallel(t), newScene(t)
	victims.secret("db", data{"password": marked("victim")})
	victims.grant("db")
	victim := victims.start("victim", volume("v", data{"secretName": "db"}))
	forged := volume("v", data{
		"secretName":                               "db",
		"csi.storage.k8s.io/pod.name":              victim.name,
		"csi.storage.k8s.io/pod.namespace":         victim.namespace,
		"csi.storage.k8s.io/pod.uid":               string(victim.uid),
		"csi.storage.k8s.io/serviceAccount.name":   account,
		"csi.storage.k8s.io/serviceAccount.tokens": `{"": {"token": "admin", "expirationTimestamp": "2999-01-01T00:00:00Z"}}`,
	})
	s.secret("db", data{"password": marked("own")})
	s.create("forger", forged).refused("PermissionDenied", s.namespace+"/db")

	s.grant("db")
	assert.Equal(t, data{"password": marked("own")}, s.ready("forger").files("/v"))
}
