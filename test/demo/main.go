// Command demo publishes and rotates a volume with the real driver and a real
// tmpfs, without a cluster. Run it from the root of the repository.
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
	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

const example = "deploy/examples/selected-key.yaml"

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
}

func run(out io.Writer) (err error) {
	node, err := harness.NewNode()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	node.Flags = []string{"-v=0"}
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()

	d := &demo{Node: node, out: out}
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
	d.API.Grant(fakeapi.Read(fakeapi.ServiceAccount(pod.Namespace, pod.Spec.ServiceAccountName), fakeapi.Secrets, object.Namespace, object.Name)...)
	d.volume = d.Schedule(pod, pod.Spec.Volumes[0].Name)

	d.say("The real driver on its socket, with stand-ins for kubelet and the API server.")
	d.say("%s has a Secret with a username and a password,\nand a pod that selects the username.", example)
	return d.Start()
}

func (d *demo) publish(ctx context.Context) error {
	began := time.Now()
	if err := d.Kubelet.Publish(ctx, d.volume); err != nil {
		return err
	}
	d.say("\n1. The pod starts. Its tmpfs is ready in %s, and holds no password:\n", since(began))
	return d.showTree()
}

func (d *demo) rotate(ctx context.Context) error {
	link := filepath.Join(d.Kubelet.Target(d.volume), "..data")
	old, err := os.Readlink(link)
	if err != nil {
		return err
	}
	d.secret.Data["username"] = []byte("rotated")
	began := time.Now()
	d.API.Apply(d.secret)
	if err := until(ctx, func() bool { current, _ := os.Readlink(link); return current != old }); err != nil {
		return fmt.Errorf("waiting for the update: %w", err)
	}
	d.say("\n2. The Secret changes. %s later, one rename of ..data has swapped everything:\n", since(began))
	if err := until(ctx, func() bool { _, err := os.Stat(filepath.Join(filepath.Dir(link), old)); return err != nil }); err != nil {
		return fmt.Errorf("waiting for the old files to go: %w", err)
	}
	return d.showTree()
}

func (d *demo) unpublish(ctx context.Context) error {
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
