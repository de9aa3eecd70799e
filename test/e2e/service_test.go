//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestServiceFilesAndVariables(t *testing.T) {
	s := parallel(t)
	service, err := admin.CoreV1().Services(s.namespace).Create(s.Context(), &corev1.Service{ObjectMeta: named("my-db"), Spec: corev1.ServiceSpec{
		Ports: []corev1.ServicePort{{Name: "sql", Port: 5432}, {Name: "stats-d", Port: 8125, Protocol: corev1.ProtocolUDP}, {Name: "tcp-8125", Port: 8125}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	s.kubectl("create", "service", "clusterip", "headless", "--clusterip=None", "--tcp=80")

	headless := s.create("headless", volume("db", data{"sources": "- service: {name: headless}"}))
	absent := s.create("absent", volume("db", data{"sources": "- file: {path: env, format: dotenv, envFrom: [{serviceRef: {name: absent}}]}"}))
	headless.refused(`Service "`+s.namespace+`/headless" has no cluster IP`, "use its DNS name")
	absent.refused(`Service "` + s.namespace + `/absent" does not exist`)

	// By now kubelet knows the Service too. The pod has no grant.
	p := s.start("app", volume("db", data{"sources": "- service: {name: my-db}"}),
		volume("links", data{"sources": "- file: {path: env, format: dotenv, envFrom: [{serviceRef: {name: my-db}}]}"}))
	want := data{"host": service.Spec.ClusterIP, "port": "5432", "ports/sql": "5432", "ports/stats-d": "8125", "ports/tcp-8125": "8125"}
	assert.Equal(t, want, p.files("/db"))
	variables := func(command ...string) []string {
		return slices.DeleteFunc(strings.Fields(p.exec(command...)), func(line string) bool { return !strings.HasPrefix(line, "MY_DB_") })
	}
	kubelets := variables("env")
	assert.Len(t, kubelets, 18)
	assert.ElementsMatch(t, kubelets, variables("env", "-i", "/bin/sh", "-c", "set -a; . /links/env; /bin/env"))

	service.Spec.Ports = []corev1.ServicePort{{Name: "sql", Port: 6432}}
	put(s, admin.CoreV1().Services(s.namespace), service)
	p.waitFiles("/db", data{"host": service.Spec.ClusterIP, "port": "6432", "ports/sql": "6432"})
	p.waitOutput("6432\n", "sh", "-c", ". /links/env; echo $MY_DB_SERVICE_PORT")
}

func serviceAddress(s *scene) {
	p := s.ready("service-address")
	host := s.kubectl("get", "service", "orders-db", "--output", "jsonpath={.spec.clusterIP}")
	assert.Equal(s, "/db/host:"+host+"\n/db/ports/sql:5432\n/db/client.conf:host="+host+" port=5432\n",
		p.exec("sh", "-c", `grep -H "" /db/host /db/ports/* /db/client.conf`))
}
