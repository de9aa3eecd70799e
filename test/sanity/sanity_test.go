// Package sanity runs csi-sanity, the CSI conformance suite, against the driver.
package sanity

import (
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestSanity(t *testing.T) {
	node := harness.NewTestNode(t)
	require.NoError(t, node.Start())

	config := sanity.NewTestConfig()
	config.Address = node.Socket()
	config.DialOptions = append(config.DialOptions, grpc.WithUnaryInterceptor(actAsKubelet))
	config.ControllerAddress = serveStandIn(t, node)
	config.TargetPath = filepath.Join(node.Kubelet.Dir, "pods", "sanity")
	config.StagingPath = filepath.Join(node.Dir, "staging")
	defer sanity.GinkgoTest(&config).Finalize()

	var report ginkgo.Report
	ginkgo.ReportAfterSuite("counts", func(r ginkgo.Report) { report = r })
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)

	var driver, standIn, unadvertised int
	for _, spec := range report.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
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
func serveStandIn(t *testing.T, node *harness.Node) string {
	t.Helper()
	node.API.Apply(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db"},
		StringData: map[string]string{"password": harness.Marker},
	})
	node.API.Grant(fakeapi.Read(fakeapi.ServiceAccount("default", "default"), fakeapi.Secrets, "default", "db")...)
	request, err := node.Kubelet.PublishRequest(node.Schedule(harness.NewPod("sanity", map[string]string{"secretName": "db"}), harness.VolumeName))
	require.NoError(t, err)

	socket := filepath.Join(node.Dir, "controller.sock")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	require.NoError(t, err)
	server, controller := grpc.NewServer(), &standIn{volumeContext: request.GetVolumeContext()}
	csi.RegisterControllerServer(server, controller)
	csi.RegisterIdentityServer(server, controller)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return socket
}
