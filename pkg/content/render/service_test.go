package render_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

func serviceInputs() render.Inputs {
	in := render.Inputs{Objects: objects{}}
	for name, s := range map[string]corev1.ServiceSpec{
		"my-db":    {ClusterIP: "10.0.0.7", Ports: []corev1.ServicePort{{Name: "sql", Port: 5432}, {Name: "stats-d", Port: 8125, Protocol: "UDP"}}},
		"six":      {ClusterIP: "fd00::7", Ports: []corev1.ServicePort{{Port: 80}}},
		"headless": {ClusterIP: "None", Ports: []corev1.ServicePort{{Port: 80}}},
		"external": {Type: corev1.ServiceTypeExternalName, ExternalName: "db.example.com"},
	} {
		in.Objects[spec.Ref{Kind: spec.Service, Namespace: "ns", Name: name}] = render.ServiceData(&corev1.Service{Spec: s})
	}
	return in
}

func TestServices(t *testing.T) {
	for text, want := range map[string]files{
		"- service: {name: my-db, directory: db}": {"db/host": "10.0.0.7", "db/port": "5432", "db/ports/sql": "5432", "db/ports/stats-d": "8125"},
		"- service: {name: six}":                  {"host": "fd00::7", "port": "80"},
		"- service: {name: gone, optional: true}": {},
		"- file: {path: f, template: '${MY_DB_SERVICE_PORT_STATS_D} ${MY_DB_PORT_8125_UDP}', envFrom: [{serviceRef: {name: my-db}}]}": {
			"f": "8125 udp://10.0.0.7:8125",
		},
		"- file: {path: f, format: properties, envFrom: [{serviceRef: {name: six}}]}": {"f": `SIX_PORT=tcp://[fd00::7]:80
SIX_PORT_80_TCP=tcp://[fd00::7]:80
SIX_PORT_80_TCP_ADDR=fd00::7
SIX_PORT_80_TCP_PORT=80
SIX_PORT_80_TCP_PROTO=tcp
SIX_SERVICE_HOST=fd00::7
SIX_SERVICE_PORT=80
`},
	} {
		assert.Equal(t, want, contents(mustRender(t, sources(text), binding(), serviceInputs())), text)
	}
	checkFailures(t, serviceInputs(), map[string]failure{
		"headless":  {"- service: {name: headless}", fault.Invalid, `Service "ns/headless" has no cluster IP`},
		"external":  {"- file: {path: f, format: json, envFrom: [{serviceRef: {name: external}}]}", fault.Invalid, "use its DNS name"},
		"absent":    {"- service: {name: gone}", fault.Missing, `Service "ns/gone" does not exist`},
		"collision": {"[{service: {name: six}}, {file: {path: port, template: x}}]", fault.Collision, `from Service "ns/six"`},
	})

	_, err := spec.Parse(sources("- service: {name: db, namespace: other}"))
	assert.ErrorContains(t, err, `unknown field "namespace"`)
}
