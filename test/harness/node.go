package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keymount/keymount/test/fakeapi"
)

// The names on a Node.
const (
	NodeName   = "node-1"
	DriverName = "csi.keymount.dev"
	DriverUser = "system:serviceaccount:keymount-system:keymount"
)

// Patience bounds every wait. It only ever runs out in a failure.
const Patience = 90 * time.Second

// Node is a kubelet directory, an API server and a driver, which can be stopped
// and started. It needs Isolate.
type Node struct {
	API     *fakeapi.Server
	Kubelet *Kubelet
	// Driver is nil while the driver is stopped.
	Driver *Process
	// Dir is the node's disk: the kubelet directory, and the driver's working,
	// home and temporary directory.
	Dir string
	// Kubeconfig holds the driver's credentials. It lies outside Dir.
	Kubeconfig string
	// Flags are added to the driver's at every start.
	Flags []string
	// NoRaceDetector starts the ordinary binary even in a run with -race. The
	// detector multiplies memory and start-up time.
	NoRaceDetector bool

	log *os.File

	mu        sync.Mutex
	rpcErrors []byte
}

// NewNode sets up a node whose driver is not started yet. The driver's account
// has the rights that the chart gives it.
func NewNode() (*Node, error) {
	if workDir() == "" {
		return nil, errors.New("a node must be made within harness.Isolate")
	}
	dir, err := os.MkdirTemp(workDir(), "")
	if err != nil {
		return nil, err
	}
	n := &Node{Dir: dir, Kubeconfig: dir + ".kubeconfig"}
	if n.log, err = os.Create(dir + ".log"); err != nil {
		return nil, err
	}
	for _, name := range []string{"pods", "plugins", "plugins_registry"} {
		if err := os.MkdirAll(filepath.Join(n.kubeletDir(), name), 0o750); err != nil {
			return nil, err
		}
	}
	if n.Kubelet, err = NewKubelet(n.kubeletDir(), n.Socket(), grpc.WithUnaryInterceptor(n.recordError)); err != nil {
		return nil, err
	}
	if n.API, err = fakeapi.Start(); err != nil {
		return nil, err
	}
	n.API.Grant(fakeapi.Read(DriverUser, fakeapi.Pods, "", "")...)
	n.API.Grant(fakeapi.Rule{User: DriverUser, Verb: "create", Resource: fakeapi.Events})
	return n, n.WriteKubeconfig(n.Kubeconfig, "test", DriverUser)
}

// WriteKubeconfig writes a file whose current context, called name, reaches the API server as the user.
func (n *Node) WriteKubeconfig(path, name, user string) error {
	config := n.API.Config(n.API.Token(user))
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

func (n *Node) kubeletDir() string { return filepath.Join(n.Dir, "kubelet") }

// Socket is the driver's CSI socket.
func (n *Node) Socket() string {
	return filepath.Join(n.kubeletDir(), "plugins", DriverName, "csi.sock")
}

// RegistrationSocket is where kubelet finds the driver.
func (n *Node) RegistrationSocket() string {
	return filepath.Join(n.kubeletDir(), "plugins_registry", DriverName+"-reg.sock")
}

// StateDir holds the driver's recovery records.
func (n *Node) StateDir() string { return filepath.Join(filepath.Dir(n.Socket()), "state") }

func (n *Node) httpAddress() string   { return net.JoinHostPort(n.API.Host(), "9808") }
func (n *Node) statusAddress() string { return net.JoinHostPort(n.API.Host(), "9809") }

// Command is the driver for this node at the highest verbosity, with no credentials but those in flags.
func (n *Node) Command(flags ...string) *exec.Cmd {
	cmd := Command(!n.NoRaceDetector, slices.Concat([]string{
		"--node-name=" + NodeName, "--kubelet-dir=" + n.kubeletDir(), "-v=10",
		"--http-address=" + n.httpAddress(), "--status-address=" + n.statusAddress(),
	}, n.Flags, flags)...)
	cmd.Dir = n.Dir
	cmd.Env = append(cmd.Env, "HOME="+n.Dir, "TMPDIR="+n.Dir)
	return cmd
}

// Start starts the driver and waits until it serves.
func (n *Node) Start() error { return n.StartCommand(n.Command("--kubeconfig=" + n.Kubeconfig)) }

// StartCommand is Start with a command line of the caller's.
func (n *Node) StartCommand(cmd *exec.Cmd) error {
	var err error
	if n.Driver, err = startProcess(cmd, n.log); err != nil {
		return fmt.Errorf("%w\n%s", err, n.logTail())
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return n.Kubelet.AwaitPlugin(ctx)
}

// Stop stops the driver gracefully.
func (n *Node) Stop() error {
	defer func() { n.Driver = nil }()
	return n.Driver.Stop()
}

// Kill ends the driver with SIGKILL.
func (n *Node) Kill() {
	if n.Driver != nil {
		n.Driver.Kill()
		n.Driver = nil
	}
}

// PowerOff ends the driver and all mounts. Directories stay.
func (n *Node) PowerOff() error {
	n.Kill()
	mounts, err := n.Mounts()
	for _, mount := range slices.Backward(mounts) {
		err = errors.Join(err, unix.Unmount(mount.Mountpoint, unix.MNT_DETACH))
	}
	return err
}

// Close removes the node.
func (n *Node) Close() error {
	defer n.API.Close()
	return errors.Join(n.PowerOff(), n.Kubelet.Close(), n.log.Close(),
		os.RemoveAll(n.Dir), os.Remove(n.log.Name()), os.Remove(n.Kubeconfig))
}

// Mounts lists the mounts on the node.
func (n *Node) Mounts() ([]*mountinfo.Info, error) {
	return mountinfo.GetMounts(mountinfo.PrefixFilter(n.Dir))
}

// Schedule creates the pod on this node and returns one of its volumes, with a token.
func (n *Node) Schedule(pod *corev1.Pod, volumeName string) *Volume {
	pod.UID = cmp.Or(pod.UID, uuid.NewUUID())
	pod.Namespace = cmp.Or(pod.Namespace, "default")
	pod.Spec.NodeName = cmp.Or(pod.Spec.NodeName, NodeName)
	pod.Spec.ServiceAccountName = cmp.Or(pod.Spec.ServiceAccountName, "default")
	n.API.Apply(pod)
	v := &Volume{Pod: pod, Name: volumeName}
	n.RenewToken(v)
	return v
}

// RenewToken gives the volume a new token, which its next publish carries.
func (n *Node) RenewToken(v *Volume) {
	v.TokenExpires = time.Now().Add(time.Hour)
	v.Token = n.API.PodToken(v.Pod, v.TokenExpires)
}

// Log is all that the node's drivers have printed.
func (n *Node) Log() []byte {
	log, err := os.ReadFile(n.log.Name())
	if err != nil {
		panic(err)
	}
	return log
}

func (n *Node) logTail() []byte {
	log := n.Log()
	return log[max(0, len(log)-6000):]
}

func (n *Node) recordError(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if err != nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.rpcErrors = fmt.Appendln(n.rpcErrors, err)
	}
	return err
}
