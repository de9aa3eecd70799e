// Package sanity runs the stock csi-sanity binary, the CSI conformance suite, against the driver.
package sanity

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

func TestMain(m *testing.M) {
	// This fetches and builds it, which cannot wait: the harness has no network.
	if output, err := exec.Command("go", "tool", "csi-sanity", "--version").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building csi-sanity: %v\n%s", err, output)
		os.Exit(1)
	}
	harness.Main(m)
}

func TestSanity(t *testing.T) {
	node := harness.NewTestNode(t)
	require.NoError(t, node.Start())

	reportFile := filepath.Join(t.TempDir(), "report.json")
	output, err := exec.CommandContext(t.Context(), "go", "tool", "csi-sanity",
		"--csi.endpoint", serveStandIn(t, node),
		"--csi.mountdir", filepath.Join(node.Kubelet.Dir, "pods", "sanity"),
		"--csi.stagingdir", filepath.Join(node.Dir, "staging"),
		"--ginkgo.json-report", reportFile, "--ginkgo.no-color", "--ginkgo.silence-skips").CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)

	var reports []types.Report
	text, err := os.ReadFile(reportFile)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &reports))
	require.Len(t, reports, 1)

	var driver, standIn, unadvertised int
	for _, spec := range reports[0].SpecReports.WithLeafNodeType(types.NodeTypeIt) {
		switch service := spec.ContainerHierarchyTexts[0]; {
		case spec.State == types.SpecStateSkipped:
			// A spec that skips itself says why; one that is filtered out does not.
			require.NotEmpty(t, spec.Failure.Message, "%s was filtered out", spec.FullText())
			unadvertised++
		case spec.State != types.SpecStatePassed:
		case strings.Contains(service, "Controller"):
			standIn++
		default:
			driver++
		}
	}
	t.Logf("csi-sanity: %d specs passed against the driver, %d only against the stand-in controller; "+
		"%d are for capabilities that neither advertises", driver, standIn, unadvertised)
	require.GreaterOrEqual(t, driver, 17, "the driver has lost a capability")
}

// serveStandIn returns the socket of a controller whose volumes hold a Secret.
// The driver answers every other service there.
func serveStandIn(t *testing.T, node *harness.Node) string {
	t.Helper()
	node.API.Apply(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db"},
		StringData: map[string]string{"password": harness.Marker},
	})
	node.API.Grant(fakeapi.Read(fakeapi.ServiceAccount("default", "default"), fakeapi.Secrets, "default", "db")...)
	request, err := node.Kubelet.PublishRequest(node.Schedule(harness.NewPod("sanity", map[string]string{"secretName": "db"}), harness.VolumeName))
	require.NoError(t, err)

	driver, err := harness.Dial(node.Socket())
	require.NoError(t, err)
	t.Cleanup(func() { _ = driver.Close() })
	socket := filepath.Join(node.Dir, "controller.sock")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	require.NoError(t, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(relay(driver)))
	csi.RegisterControllerServer(server, &standIn{volumeContext: request.GetVolumeContext()})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return socket
}
