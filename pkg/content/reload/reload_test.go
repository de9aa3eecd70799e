package reload_test

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

func newPod(annotation string) *corev1.Pod {
	csi := corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{}}
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{Name: "sidecar", Ports: []corev1.ContainerPort{{Name: "admin", ContainerPort: 15000}}}},
		Containers: []corev1.Container{{
			Name:         "nginx",
			VolumeMounts: []corev1.VolumeMount{{Name: "tls"}, {Name: "cache"}},
			Ports:        []corev1.ContainerPort{{Name: "web", ContainerPort: 8080}},
		}},
		Volumes: []corev1.Volume{{Name: "tls", VolumeSource: csi}, {Name: "rules", VolumeSource: csi}, {Name: "cache"}},
	}}
	pod.Annotations = map[string]string{spec.ReloadAnnotation: annotation}
	return pod
}

func isCSI(v *corev1.Volume) bool { return v.CSI != nil }

func TestRules(t *testing.T) {
	hup := reload.Action{Container: "nginx", Signal: "HUP"}
	plain := []reload.Rule{{Action: hup, Volumes: []string{"tls"}}}
	for annotation, want := range map[string][]reload.Rule{
		"- {container: nginx, signal: HUP}":                    plain,
		"\ufeff\t- container: nginx\r\n\t  signal: SIGHUP\r\n": plain,
		`[{"container": "nginx", "signal": "HUP"}]`:            plain,

		"- {container: nginx, signal: HUP, volumes: [rules]}": {{Action: hup, Volumes: []string{"rules"}}},
		"- {container: sidecar, signal: USR2, process: envoy}": {
			{Action: reload.Action{Container: "sidecar", Signal: "USR2", Process: "envoy"}},
		},
		"- {volumes: [rules], httpPost: {port: 9090, path: /-/reload}}": {
			{Action: reload.Action{Port: 9090, Path: "/-/reload"}, Volumes: []string{"rules"}},
		},
		"- {httpPost: {port: web, path: '/r?all=1'}}": {{Action: reload.Action{Port: 8080, Path: "/r?all=1"}}},
		"- {container: nginx, signal: HUP}\n- {container: nginx, signal: HUP, volumes: [rules]}": {
			{Action: hup, Volumes: []string{"tls", "rules"}},
		},
		"- {httpPost: {port: 1, path: /}, volumes: [tls]}\n- {httpPost: {port: '1', path: /}}": {
			{Action: reload.Action{Port: 1, Path: "/"}},
		},
	} {
		got, err := reload.Rules(newPod(annotation), isCSI)
		require.NoError(t, err, annotation)
		assert.Equal(t, want, got, annotation)
	}

	rules, err := reload.Rules(&corev1.Pod{}, isCSI)
	require.NoError(t, err)
	assert.Empty(t, rules)
}

func TestFaults(t *testing.T) {
	for annotation, want := range map[string]string{
		" ":                               "keymount.dev/reload: is empty",
		"true":                            "must be a list",
		"{container: nginx, signal: HUP}": "must be a list",
		"- {container: nginx":             "is not valid YAML",
		"- {container: nginx}":            "needs one of signal or httpPost",
		"- {signal: HUP}":                 `[0] (line 1): needs the field "container"`,

		"- {container: nginx, signal: KILL}":                             `unknown value "KILL"`,
		"- {container: nginx, signal: 1}":                                `unknown value "1"`,
		"- {container: nginx, singal: HUP}":                              `did you mean "signal"`,
		"- {container: ngnx, signal: HUP}":                               `no container "ngnx" (did you mean "nginx"?)`,
		"- {container: nginx, signal: HUP, process: /usr/sbin/nginx}":    "is a path",
		"- {container: nginx, signal: HUP, volumes: []}":                 "is an empty list",
		"- container: nginx\n  signal: HUP\n  volumes:\n    - rule":      `[0].volumes[0] (line 4): the pod has no volume "rule" (did you mean "rules"?)`,
		"- {container: nginx, signal: HUP, volumes: [cache]}":            "does not come from Keymount",
		"- {container: nginx, signal: HUP, httpPost: {port: 1}}":         "cannot be used together",
		"- {httpPost: {port: 1, path: /}, process: nginx}":               "is only for a signal",
		"- {httpPost: {port: 1, path: /, host: example.com}}":            `unknown field "host"`,
		"- {httpPost: {port: 1}}":                                        `needs the field "path"`,
		"- {httpPost: {port: 1, path: 'http://example.com/'}}":           `must start with "/"`,
		`- {httpPost: {port: 1, path: "/ HTTP/1.1\r\nHost: elsewhere"}}`: "percent-encode",
		"- {httpPost: {port: 1, path: /100%}}":                           "percent-encode",
		"- {httpPost: {port: 0, path: /}}":                               "is not a port",
		"- {httpPost: {port: 080, path: /}}":                             "is not a port",
		"- {httpPost: {port: 65536, path: /}}":                           "is not a port",
		"- {container: nginx, httpPost: {port: admin, path: /}}":         "is not a port",

		strings.Repeat("- {container: nginx, signal: HUP}\n", spec.MaxReloadEntries+1):                          "over the limit of 16",
		"- {container: nginx, signal: HUP, volumes: [" + strings.Repeat("tls,", spec.MaxReloadVolumes+1) + "]}": "over the limit of 64",
		strings.Repeat("#", spec.MaxReloadBytes+1):                                                              "over the limit of 8 KiB",
	} {
		rules, err := reload.Rules(newPod(annotation), isCSI)
		assert.ErrorContains(t, err, want, annotation)
		assert.Empty(t, rules)
	}
}

func TestTheNodesLoopbackIsRefused(t *testing.T) {
	pod := newPod("- {httpPost: {port: 8080, path: /}}")
	pod.Spec.HostNetwork = true
	_, err := reload.Rules(pod, isCSI)
	require.ErrorContains(t, err, "hostNetwork")

	pod.Annotations[spec.ReloadAnnotation] = "- {container: nginx, signal: HUP}"
	_, err = reload.Rules(pod, isCSI)
	require.NoError(t, err)
}

func TestAMessageLeavesOutTheQuery(t *testing.T) {
	assert.Equal(t, "POST /reload on port 80", reload.Action{Port: 80, Path: "/reload?key=hunter2"}.String())
}

func FuzzRules(f *testing.F) {
	f.Add("- {container: nginx, signal: HUP, process: nginx}\n- {volumes: [rules], httpPost: {port: web, path: '/-/reload?a=%20'}}")
	f.Add("- &a {httpPost: {port: 9090, path: //a}}\n- {<<: *a, container: sidecar}")
	f.Fuzz(func(t *testing.T, annotation string) {
		rules, err := reload.Rules(newPod(annotation), isCSI)
		if err != nil {
			require.Contains(t, []fault.Reason{fault.Invalid, fault.Limit}, fault.ReasonOf(err))
			return
		}
		require.NotEmpty(t, rules)
		for _, rule := range rules {
			require.Subset(t, []string{"tls", "rules"}, rule.Volumes)
			if rule.Signal != "" {
				require.Contains(t, []string{"HUP", "USR1", "USR2"}, rule.Signal)
				require.Contains(t, []string{"nginx", "sidecar"}, rule.Container)
				continue
			}
			// The path stays a path: it adds no header and names no host.
			request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(fmt.Sprintf("POST %s HTTP/1.1\r\n\r\n", rule.Path))))
			require.NoError(t, err)
			require.Empty(t, request.Header)
			require.Empty(t, request.Host)
			require.NotZero(t, rule.Port)
		}
	})
}
