//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/kube"
)

const (
	minBudget = 1 << 20
	// maxSocketPath is the kernel's limit.
	maxSocketPath = 107
)

type options struct {
	node, driverName           string
	kubeletDir, socket         string
	trustedNamespaces          []string
	httpAddress, statusAddress string
	budget                     resource.QuantityValue
	startupTaint               string
	seLinuxContext             string
	credentials                kube.Credentials
	impersonateNode            bool
	nodeKubeconfig             string
	printVersion               bool
}

func (o *options) pluginDir() string {
	return filepath.Join(o.kubeletDir, "plugins", o.driverName)
}

func (o *options) registrationSocket() string {
	return filepath.Join(o.kubeletDir, "plugins_registry", o.driverName+"-reg.sock")
}

func (o *options) nodeAccess(config *rest.Config) (node kube.NodeAccess, err error) {
	if o.impersonateNode {
		node.Impersonate = o.node
	} else if o.nodeKubeconfig != "" {
		if node.Config, err = kube.NodeConfig(config, o.nodeKubeconfig); err != nil {
			err = fmt.Errorf("--node-kubeconfig %s: %w", o.nodeKubeconfig, err)
		}
	}
	return node, err
}

// parseOptions exits on --help and on a flag that it cannot parse.
func parseOptions(args []string) (*options, error) {
	o := &options{budget: resource.QuantityValue{Quantity: resource.MustParse("512Mi")}}
	flags := flag.NewFlagSet("keymount-driver", flag.ExitOnError)
	flags.StringVar(&o.node, "node-name", "", "`name` of this node (required)")
	flags.StringVar(&o.kubeletDir, "kubelet-dir", "/var/lib/kubelet", "kubelet's root `directory`")
	flags.Func("endpoint", "CSI socket, as unix:///`path` (default: under the kubelet directory's plugins/)", o.setEndpoint)
	flags.StringVar(&o.driverName, "driver-name", spec.DriverName, "`name` of the CSIDriver")
	flags.Func("trusted-namespaces", "comma-separated `namespaces` whose pods read their own namespace through the driver's account", o.addTrusted)
	flags.StringVar(&o.startupTaint, "startup-taint", "", "`key` of a taint to remove from this node once kubelet has registered the driver")
	flags.StringVar(&o.httpAddress, "http-address", "", "`address` for /healthz, /readyz and /metrics (default: off)")
	flags.StringVar(&o.statusAddress, "status-address", "", "loopback `address` for keymount status and wait (default: off)")
	flags.Var(&o.budget, "memory-budget", "`bytes` for all volumes and cached objects; the memory limit must be twice this, plus 64Mi")
	flags.StringVar(&o.seLinuxContext, "selinux-context", "", "SELinux `context` of every volume")
	flags.BoolVar(&o.credentials.InCluster, "in-cluster", false, "use the pod's ServiceAccount")
	flags.StringVar(&o.credentials.Kubeconfig, "kubeconfig", "", "kubeconfig `files`, separated by colons (or set "+kube.KubeconfigVariable+")")
	flags.StringVar(&o.credentials.Context, "context", "", "kubeconfig context to use, by `name`")
	flags.BoolVar(&o.impersonateNode, "impersonate-node", false, "read what a pod's spec names as this node, by constrained impersonation (Kubernetes 1.36)")
	flags.StringVar(&o.nodeKubeconfig, "node-kubeconfig", "", "read what a pod's spec names as this node, with the credentials in kubelet's kubeconfig `file`")
	flags.BoolVar(&o.printVersion, "version", false, "print the version and exit")
	// Only klog's verbosity is offered: its other flags write logs to files.
	var klogFlags flag.FlagSet
	klog.InitFlags(&klogFlags)
	flags.Var(klogFlags.Lookup("v").Value, "v", "log `verbosity`; 2 logs each publish and unpublish")
	if err := flags.Parse(args); err != nil || o.printVersion {
		return o, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q: see --help", flags.Arg(0))
	}
	o.kubeletDir = filepath.Clean(o.kubeletDir)
	if o.socket == "" {
		o.socket = filepath.Join(o.pluginDir(), "csi.sock")
	}
	return o, o.check()
}

func (o *options) setEndpoint(endpoint string) error {
	path, ok := strings.CutPrefix(endpoint, "unix://")
	if !ok || !filepath.IsAbs(path) {
		return errors.New("write it as unix:///path/to/csi.sock")
	}
	o.socket = filepath.Clean(path)
	return nil
}

func (o *options) addTrusted(list string) error {
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.TrimSpace(name); name == "" {
			continue
		}
		if len(content.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%q is not a namespace name; list each one, without wildcards", name)
		}
		o.trustedNamespaces = append(o.trustedNamespaces, name)
	}
	return nil
}

func (o *options) check() error {
	var errs []error
	refuse := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }
	if o.node == "" {
		refuse("--node-name is required: give the name of this node's Node object")
	}
	if o.impersonateNode && o.nodeKubeconfig != "" {
		refuse("--impersonate-node and --node-kubeconfig conflict: give only one")
	}
	if !filepath.IsAbs(o.kubeletDir) {
		refuse("--kubelet-dir must be an absolute path")
	}
	if len(o.driverName) > 63 || len(content.IsDNS1123Subdomain(o.driverName)) > 0 {
		refuse("--driver-name must be a lower-case domain name of at most 63 characters")
	}
	if o.startupTaint != "" && len(content.IsLabelKey(o.startupTaint)) > 0 {
		refuse("--startup-taint takes a taint's key alone, without a value or an effect, as in keymount.dev/starting")
	}
	if o.budget.Value() < minBudget {
		refuse("--memory-budget must be at least 1Mi: give a unit, as in 512Mi")
	}
	if address, err := netip.ParseAddrPort(o.statusAddress); o.statusAddress != "" && (err != nil || !address.Addr().IsLoopback()) {
		refuse("--status-address serves object names, so it must be a loopback address such as 127.0.0.1:9809")
	}
	for _, path := range []string{o.socket, o.registrationSocket()} {
		if len(path) > maxSocketPath {
			refuse("the socket path %s is over %d bytes: shorten --kubelet-dir, --driver-name or --endpoint", path, maxSocketPath)
		}
	}
	return errors.Join(errs...)
}
