package cli_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/status"
)

// node is a node of a fake cluster, with one running pod in "shop", by default of the same name.
type node struct {
	name, podName             string
	state                     status.State
	version                   string
	noDriver, refuses, silent bool
}

// serve starts an API server in which the Secret shop/db is at version 10, and
// returns the flag that selects it.
func serve(t *testing.T, nodes ...node) string {
	t.Helper()
	reply := func(w http.ResponseWriter, body any) {
		w.Header().Set("Content-Type", "application/json")
		assert.NoError(t, json.NewEncoder(w).Encode(body))
	}
	// One pod to a page.
	list := func(w http.ResponseWriter, r *http.Request) {
		i, _ := strconv.Atoi(r.FormValue("continue"))
		var page corev1.PodList
		page.APIVersion, page.Kind = "v1", "PodList"
		if i+1 < len(nodes) {
			page.Continue = strconv.Itoa(i + 1)
		}
		switch namespace := r.PathValue("namespace"); {
		case namespace == "keymount-system" && !nodes[i].noDriver, namespace == "shop", namespace == "":
			page.Items = []corev1.Pod{nodes[i].pod()}
		}
		reply(w, page)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/pods", list)
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/pods", list)
	mux.HandleFunc("GET /api/v1/namespaces/shop/{resource}/db", func(w http.ResponseWriter, r *http.Request) {
		assert.Contains(t, r.Header.Get("Accept"), "as=PartialObjectMetadata")
		reply(w, map[string]any{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": map[string]string{"resourceVersion": "10"}})
	})
	for _, n := range nodes {
		mux.HandleFunc("POST /api/v1/namespaces/shop/pods/"+n.pod().Name+"/portforward", n.forward)
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	kubeconfig := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, `{current-context: c, clusters: [{name: c, cluster: {server: %q}}],
 contexts: [{name: c, context: {cluster: c, namespace: shop}}]}`, server.URL), 0o600))
	return " --kubeconfig " + kubeconfig
}

// pod serves as both the workload's pod and the driver's.
func (n node) pod() corev1.Pod {
	var pod corev1.Pod
	pod.Namespace, pod.Name, pod.UID, pod.Spec.NodeName, pod.Status.Phase = "shop", cmp.Or(n.podName, n.name), "uid", n.name, corev1.PodRunning
	pod.Spec.Containers = []corev1.Container{{
		Ports:        []corev1.ContainerPort{{Name: "http", ContainerPort: 1}, {Name: "status", ContainerPort: 2}},
		VolumeMounts: []corev1.VolumeMount{{Name: "creds"}},
	}}
	source := corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: spec.DriverName}}
	pod.Spec.Volumes = []corev1.Volume{{Name: "creds", VolumeSource: source}, {Name: "not-mounted", VolumeSource: source}}
	return pod
}

func (n node) forward(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
		return
	}
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			if <-replied; !n.silent {
				n.answer(stream)
			}
		}()
		return nil
	})
	<-conn.CloseChan()
}

func (n node) answer(stream httpstream.Stream) {
	defer stream.Close()
	isData := stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData
	if n.refuses || stream.Headers().Get(corev1.PortHeader) != "2" {
		if !isData {
			fmt.Fprint(stream, "connection refused")
		}
		return
	}
	if !isData {
		return
	}
	if request, err := http.ReadRequest(bufio.NewReader(stream)); err != nil || request.URL.Path != status.Path {
		return
	}
	v := status.Volume{Namespace: "shop", Pod: n.pod().Name, PodUID: "uid", Name: "creds", State: n.state}
	v.Sources = []status.Source{{Kind: "Secret", Namespace: "shop", Name: "db", Version: n.version}}
	if n.state == status.Stale {
		v.Reason, v.Message, v.StaleSince = "Forbidden", "no grant", time.Now().Add(-40*time.Minute)
	}
	fmt.Fprint(stream, "HTTP/1.0 200 OK\r\n\r\n")
	_ = json.NewEncoder(stream).Encode(status.Report{Node: n.name, Volumes: []status.Volume{v}})
}

func TestHealthyCluster(t *testing.T) {
	cluster := serve(t, node{name: "a", state: status.Fresh, version: "10"}, node{name: "b", state: status.Frozen, version: "9"})
	for line, want := range map[string]result{
		"status": {stdout: `POD   VOLUME   NODE   STATE    SOURCES
a     creds    a      fresh    secret/db@10
b     creds    b      frozen   secret/db@9
`},
		"wait secret/db --timeout 0": {code: 1, stderr: "error: an old value may still be in use\n", stdout: `NAMESPACE   POD   VOLUME   NODE   STATE    REASON
shop        b     creds    b      behind   frozen, and holds version 9 of Secret "shop/db"; replace the pod
Secret "shop/db" version 10: 1 volume current, 1 behind.
`},
		"wait secret/db --files-only": {stdout: `NAMESPACE   POD   VOLUME   NODE   STATE    REASON
shop        b     creds    b      frozen   keeps its first contents until the pod is replaced
Secret "shop/db" version 10: 1 volume current, 0 behind, 1 frozen.
`},
		"wait cm db":     {stdout: "No pod holds ConfigMap \"shop/db\".\n"},
		"status -n else": {stderr: "No Keymount volumes are mounted in namespace \"else\".\n"},
	} {
		assert.Equal(t, want, run(t, "", line+cluster), line)
	}
	for line, want := range map[string]string{
		"wait secret/bd":                         `reading Secret "shop/bd"`,
		"wait secret/db --driver-namespace else": "set --driver-namespace",
		"wait secret/db cm/db secret/bd":         `reading Secret "shop/bd"`,
		"wait secret db bd":                      `reading Secret "shop/bd"`,
		"wait secret/db bd":                      "secret/NAME",
		"wait secret":                            "secret/NAME",
		"wait secret/db --restart --files-only":  "drop one of them",
		"status --context else":                  `"else" does not exist`,
	} {
		r := run(t, "", line+cluster)
		assert.Equal(t, 2, r.code, line)
		assert.Contains(t, r.stderr, want)
	}

	var printed struct{ Volumes []map[string]any }
	require.NoError(t, json.Unmarshal([]byte(run(t, "", "status -A -o json"+cluster).stdout), &printed))
	assert.Subset(t, printed.Volumes[1], map[string]any{"node": "b", "pod": "b", "state": "frozen"})
}

func TestTroubledCluster(t *testing.T) {
	cluster := serve(t, node{name: "a", state: status.Fresh, version: "9"}, node{name: "b", state: status.Stale, version: "10"},
		node{name: "c", noDriver: true}, node{name: "d", refuses: true})

	r := run(t, "", "wait secret/db --timeout 0 -o json"+cluster)
	assert.Equal(t, 1, r.code)
	var printed struct {
		Behind []struct{ Node, Reason string }
	}
	require.NoError(t, json.Unmarshal([]byte(r.stdout), &printed))
	assert.Equal(t, "[{a holds version 9 of Secret \"shop/db\"} {b stale (Forbidden): no grant} {c it has pods with Keymount volumes, but no driver pod} "+
		"{d driver pod d does not answer: connection refused}]", fmt.Sprint(printed.Behind))

	r = run(t, "", "status"+cluster)
	assert.Equal(t, 1, r.code)
	assert.Contains(t, r.stdout, "stale (Forbidden, ")
	assert.Equal(t, 3, strings.Count(r.stderr, "error: "), r.stderr)
}

func TestNodeThatHangs(t *testing.T) {
	r := run(t, "", "wait secret/db --timeout 0 --request-timeout 3s"+serve(t, node{name: "a", silent: true}))
	assert.Equal(t, 1, r.code, r.stderr)
	assert.Contains(t, r.stdout, "does not answer in time")
}
