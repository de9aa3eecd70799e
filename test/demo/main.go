// Command demo takes a rotation to a running application with the real driver
// and a real tmpfs, without a cluster. Run it from the root of the repository.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

const (
	example    = "deploy/examples/selected-key.yaml"
	file       = "/creds/testing/secret"
	annotation = "- {container: app, signal: HUP}"
	nodeUser   = "system:node:" + harness.NodeName
	// Changes that came closer together would share a reload.
	betweenRotations = 300 * time.Millisecond
)

func main() {
	os.Exit(harness.Isolate(func() int {
		if err := run(os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, "demo:", err)
			return 1
		}
		return 0
	}))
}

type demo struct {
	*harness.Node
	out    io.Writer
	secret *corev1.Secret
	volume *harness.Volume

	container *harness.Container
	app       *harness.Application
}

func run(out io.Writer) (err error) {
	node, err := harness.NewNode()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()

	d := &demo{Node: node, out: out}
	defer func() {
		if d.container != nil {
			d.container.Stop()
		}
	}()
	for _, step := range []func(context.Context) error{d.setUp, d.publish, d.rotate, d.unpublish} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return node.Stop()
}

func (d *demo) say(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format+"\n", args...) }

func since(began time.Time) string { return fmt.Sprintf("%.1f ms", time.Since(began).Seconds()*1000) }

func (d *demo) setUp(context.Context) error {
	set, err := manifest.Load([]string{example}, manifest.Options{})
	if err != nil {
		return err
	}
	object, workload := set.Objects[0], set.Workloads[0]
	data, err := object.Data()
	if err = errors.Join(err, workload.Err); err != nil {
		return err
	}
	pod := workload.Pod(0)
	d.secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name}, Data: data}
	d.API.Apply(d.secret)
	pod.Annotations = map[string]string{spec.ReloadAnnotation: annotation}
	d.volume = d.Schedule(pod, pod.Spec.Volumes[0].Name)

	// Kubernetes lets a node read the Secrets that its pods name.
	d.API.Grant(fakeapi.Read(nodeUser, fakeapi.Secrets, object.Namespace, object.Name)...)
	kubeconfig := filepath.Join(d.Dir, "node.kubeconfig")
	d.Flags = []string{"-v=0", "--node-kubeconfig=" + kubeconfig}
	if err := d.WriteKubeconfig(kubeconfig, "node", nodeUser); err != nil {
		return err
	}

	d.say("The real driver on its socket, with stand-ins for kubelet, the runtime and the API server.")
	d.say("%s has a Secret with a username and a password,\nand a pod that selects the username. The pod has no Role, and gets one annotation:\n", example)
	d.say("   %s: %q", spec.ReloadAnnotation, annotation)
	return d.Start()
}

func (d *demo) publish(ctx context.Context) (err error) {
	began := time.Now()
	if err := d.Kubelet.Publish(ctx, d.volume); err != nil {
		return err
	}
	d.say("\n1. The pod starts. Its tmpfs is ready in %s, and holds no password:\n", since(began))
	if d.container, err = d.CreateContainer(d.volume, "app"); err != nil {
		return err
	}
	if d.app, err = d.container.StartApplication(file); err != nil {
		return err
	}
	d.container.Report()
	return d.showTree()
}

func (d *demo) rotate(ctx context.Context) error {
	d.say("\n2. Its application is a process that reads %s only when it gets SIGHUP.\n   The Secret changes three times:\n", file)
	for i := range 3 {
		time.Sleep(betweenRotations)
		d.secret.Data["username"] = fmt.Append(nil, "rotated-", i+1)
		began := time.Now()
		d.API.Apply(d.secret)
		if err := until(ctx, func() bool { return len(d.app.Loaded()) > i }); err != nil {
			return fmt.Errorf("waiting for the application: %w", err)
		}
		d.say("   %s later, the application has loaded %q", since(began), d.app.Loaded()[i])
	}
	return nil
}

func (d *demo) unpublish(ctx context.Context) error {
	d.container.Stop()
	began := time.Now()
	if err := d.Kubelet.Unpublish(ctx, d.volume); err != nil {
		return err
	}
	d.say("\n3. The pod is deleted. The mount and its directory are gone in %s.", since(began))
	return nil
}

func (d *demo) showTree() error {
	root := os.DirFS(d.Kubelet.Target(d.volume))
	return fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
			return err
		case entry.Type() == fs.ModeSymlink:
			target, err := fs.ReadLink(root, path)
			d.say("   %s -> %s", path, target)
			return err
		default:
			data, err := fs.ReadFile(root, path)
			d.say("   %s = %q", path, data)
			return err
		}
	})
}

func until(ctx context.Context, done func() bool) error {
	for !done() && ctx.Err() == nil {
		time.Sleep(50 * time.Microsecond)
	}
	return ctx.Err()
}
