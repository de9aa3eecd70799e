package cluster

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// Run gives a program its standard input and returns its standard output. A
// failure's error holds its standard error.
func Run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, stderr.String())
	}
	return stdout.String(), nil
}

// Kubectl runs kubectl as the administrator.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return Run(ctx, "", "kubectl", append([]string{"--kubeconfig", c.Kubeconfig}, args...)...)
}

// Helm runs helm as the administrator.
func (c *Cluster) Helm(ctx context.Context, args ...string) (string, error) {
	return Run(ctx, "", "helm", append([]string{"--kubeconfig", c.Kubeconfig}, args...)...)
}

// Apply applies manifests. Those that name no namespace go in the given one.
func (c *Cluster) Apply(ctx context.Context, namespace, manifests string) error {
	_, err := Run(ctx, manifests, "kubectl", "--kubeconfig", c.Kubeconfig, "apply", "--namespace", namespace, "--filename", "-")
	return err
}

// Exec runs a command in a pod's first container and returns its standard output.
func (c *Cluster) Exec(ctx context.Context, namespace, pod string, command ...string) (string, error) {
	return c.Kubectl(ctx, append([]string{"exec", "--quiet", "--namespace", namespace, pod, "--"}, command...)...)
}

// Component is a process of the cluster.
type Component string

// The components that fault tests stop and start.
const (
	APIServer Component = "apiserver"
	Kubelet   Component = "kubelet"
)

// Stop kills a component and waits until it is gone.
func (c *Cluster) Stop(ctx context.Context, component Component) error {
	_, err := Run(ctx, "", c.Path("test/node/node"), "stop", string(component))
	return err
}

// Start starts a component, unless it is running, and waits until it is ready.
func (c *Cluster) Start(ctx context.Context, component Component) error {
	_, err := Run(ctx, "", c.Path("test/node/node"), "start", string(component))
	return err
}
