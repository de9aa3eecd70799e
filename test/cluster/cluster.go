// Package cluster is for programs that run inside the cluster of test/node,
// through `node run`: the end-to-end tests and the benchmark.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Facts about the cluster that test/node builds.
const (
	NodeName   = "node1"
	KubeletDir = "/var/lib/kubelet"
	// Busybox is an image that idles until it is stopped.
	Busybox = "busybox:1"
)

// Cluster is the administrator's access to the cluster.
type Cluster struct {
	kubernetes.Interface
	// Config has no client-side rate limit.
	Config *rest.Config
	// Kubeconfig is the administrator's file.
	Kubeconfig string
	// Dir holds the cluster's files, and NAME.log and NAME.pid for each component.
	Dir string
	// Root is the top of the source tree.
	Root string
}

// Connect reaches the cluster that this process runs in, and never another.
func Connect(ctx context.Context) (*Cluster, error) {
	c := &Cluster{Dir: os.Getenv("NODE_DIR")}
	want, _ := os.ReadFile(filepath.Join(c.Dir, "pid-namespace"))
	if got, err := os.Readlink("/proc/self/ns/pid"); err != nil || got != strings.TrimSpace(string(want)) {
		return nil, errors.New("not inside the test cluster: use `make e2e`, `make bench` or `test/node/node run`")
	}
	module, err := Run(ctx, "", "go", "env", "GOMOD")
	if err != nil {
		return nil, err
	}
	c.Root = filepath.Dir(strings.TrimSpace(module))
	c.Kubeconfig = filepath.Join(c.Dir, "admin.conf")
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return nil, fmt.Errorf("load kubeconfig: %w", err)
	}
	c.Config.QPS = -1
	c.Config.ContentType = runtime.ContentTypeProtobuf
	if c.Interface, err = kubernetes.NewForConfig(c.Config); err != nil {
		return nil, fmt.Errorf("create client: %w", err)
	}
	return c, nil
}

// Path is the absolute form of a path in the source tree.
func (c *Cluster) Path(relative string) string {
	return filepath.Join(c.Root, relative)
}
