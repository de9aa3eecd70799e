package harness

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// Container stands in for one run of a pod's container. It is a process with a
// mount and a network namespace of its own, and only one volume's mounts.
type Container struct {
	Name, ID string
	// Cmd can be changed before Start. It must print something once it has
	// loaded, since it then loses sight of the node's files. It ends with its input.
	Cmd *exec.Cmd

	node   *Node
	volume *Volume
	// sources are what to mount, by mount path.
	sources map[string]string
}

// CreateContainer does what kubelet does before each start of a container: it
// binds the container's subPaths below the pod's directory.
func (n *Node) CreateContainer(v *Volume, name string) (*Container, error) {
	id := make([]byte, 32)
	_, _ = rand.Read(id) // It never fails.
	c := &Container{
		Name: name, ID: fmt.Sprintf("%x", id), Cmd: exec.Command("cat"), //nolint:noctx // Stop ends it.
		node: n, volume: v, sources: map[string]string{},
	}
	c.Cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET}
	log := c.podPath("containers", name, c.ID[:8])
	c.sources["/dev/termination-log"] = log
	errs := []error{makeEntry(log, false)}
	for _, declared := range slices.Concat(v.Pod.Spec.InitContainers, v.Pod.Spec.Containers) {
		for i, mount := range declared.VolumeMounts {
			if declared.Name != name || mount.Name != v.Name {
				continue
			}
			source := n.Kubelet.Target(v)
			if mount.SubPath != "" {
				bound := c.podPath("volume-subpaths", v.Name, name, strconv.Itoa(i))
				errs = append(errs, rebind(filepath.Join(source, mount.SubPath), bound))
				source = bound
			}
			c.sources[mount.MountPath] = source
		}
	}
	return c, errors.Join(errs...)
}

func (c *Container) podPath(names ...string) string {
	return filepath.Join(c.node.kubeletDir(), "pods", string(c.volume.Pod.UID), filepath.Join(names...))
}

func rebind(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	_ = unix.Unmount(target, 0) // There is a mount only after an earlier start.
	return errors.Join(makeEntry(target, info.IsDir()), unix.Mount(source, target, "", unix.MS_BIND, ""))
}

// Unbind removes the binds of CreateContainer, as kubelet does before it unpublishes.
func (c *Container) Unbind() (err error) {
	for _, source := range c.sources {
		if strings.HasPrefix(source, c.podPath("volume-subpaths")) {
			err = errors.Join(err, unix.Unmount(source, unix.MNT_DETACH))
		}
	}
	return err
}

// makeEntry makes a directory or an empty file, unless the path exists.
func makeEntry(path string, dir bool) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if dir {
		return os.MkdirAll(path, 0o755)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o600))
}

// Start does what the runtime does. The pod's status stays as it is until Report.
func (c *Container) Start() error {
	input, inputErr := c.Cmd.StdinPipe()
	output, outputErr := c.Cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, c.Cmd.Start()); err != nil {
		return err
	}
	_, writeErr := input.Write([]byte("\n"))
	if _, err := output.Read(make([]byte, 1)); err != nil || writeErr != nil {
		return errors.Join(writeErr, err)
	}
	root := c.podPath("root-" + c.ID[:8])
	if err := os.Mkdir(root, 0o755); err != nil {
		return err
	}
	if err := c.Do(func() error { return c.mountAll(root) }); err != nil {
		return fmt.Errorf("mounting the container's files: %w", err)
	}
	// A real cgroup would reach beyond these namespaces, and the driver only reads this file.
	cgroup := root + ".cgroup"
	return errors.Join(
		os.WriteFile(cgroup, fmt.Appendf(nil, "0::/kubepods/pod%s/%s\n", c.volume.Pod.UID, c.ID), 0o600),
		unix.Mount(cgroup, c.proc("cgroup"), "", unix.MS_BIND, ""))
}

func (c *Container) mountAll(root string) error {
	if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Mount("root", root, "tmpfs", 0, "")); err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(c.sources)) {
		if err := c.mount(c.sources[path], root+path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return errors.Join(unix.Chdir(root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH))
}

func (c *Container) mount(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	if c.Cmd.SysProcAttr.Cloneflags&unix.CLONE_NEWUSER != 0 {
		users, err := os.Open(c.proc("ns/user"))
		if err != nil {
			return err
		}
		defer users.Close()
		attr.Attr_set, attr.Userns_fd = attr.Attr_set|unix.MOUNT_ATTR_IDMAP, uint64(users.Fd())
	}
	return errors.Join(makeEntry(target, info.IsDir()), unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr),
		unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS))
}

func (c *Container) proc(name string) string {
	return fmt.Sprintf("/proc/%d/%s", c.Cmd.Process.Pid, name)
}

// Path is where the test finds a file as the container sees it.
func (c *Container) Path(path string) string { return c.proc("root" + path) }

// Do calls work on a thread in the container's mount and network namespaces.
func (c *Container) Do(work func() error) error {
	runtime.LockOSThread()
	// The thread must not end, because drivers that it started would die with it.
	defer runtime.UnlockOSThread()
	if unix.Gettid() == unix.Getpid() {
		done := make(chan error)
		go func() { done <- c.Do(work) }()
		return <-done
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	if err = join(c.Cmd.Process.Pid); err == nil {
		err = work()
	}
	return errors.Join(err, join(os.Getpid()), os.Chdir(dir))
}

func join(pid int) error {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	return errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(process, unix.CLONE_NEWNS|unix.CLONE_NEWNET))
}

// Report puts the container in its pod's status, as running.
func (c *Container) Report() {
	c.ReportState(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
}

// ReportState puts the container in its pod's status.
func (c *Container) ReportState(state corev1.ContainerState) {
	pod := c.volume.Pod.DeepCopy()
	statuses := &pod.Status.ContainerStatuses
	if slices.ContainsFunc(pod.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name }) {
		statuses = &pod.Status.InitContainerStatuses
	}
	*statuses = append(slices.DeleteFunc(*statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name }),
		corev1.ContainerStatus{Name: c.Name, ContainerID: "containerd://" + c.ID, State: state, Ready: state.Running != nil})
	c.volume.Pod = pod
	c.node.API.Apply(pod)
}

// Stop kills the container's process, if it has one.
func (c *Container) Stop() {
	if c.Cmd.Process != nil && c.Cmd.ProcessState == nil {
		_ = unix.Unmount(c.proc("cgroup"), unix.MNT_DETACH)
		_ = c.Cmd.Process.Kill()
		_ = c.Cmd.Wait()
	}
}
