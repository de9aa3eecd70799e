package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/harness"
)

// metricsAddress is in the cluster's own network namespace.
const metricsAddress = "127.0.0.1:19808"

// driverRights are those that the chart grants.
const driverRights = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bench-driver}
rules:
  - {apiGroups: [""], resources: [pods, services], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bench-driver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bench-driver}
subjects: [{kind: ServiceAccount, name: driver, namespace: %s}]
`

// describeKeymount sets up Keymount's account, and fills in how to run it.
func (s *session) describeKeymount(ctx context.Context, dir string) error {
	if err := errors.Join(
		s.build(ctx, &s.driver, "keymount-driver"),
		s.addAccount(ctx, "driver"),
		s.Apply(ctx, s.namespace, fmt.Sprintf(driverRights, s.namespace)),
		os.Mkdir(filepath.Join(dir, "plugins_registry"), 0o750),
	); err != nil {
		return err
	}
	token, err := s.token(ctx, "driver", nil)
	if err != nil {
		return err
	}
	own, node := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "node-kubeconfig")
	s.peer.Socket = filepath.Join(dir, "plugins", cluster.DriverName, "csi.sock")
	s.peer.Command = []string{s.driver, "--node-name", nodeName, "--kubelet-dir", dir, "--kubeconfig", own, "--http-address", metricsAddress}
	if s.peer.Name == earlier {
		s.peer.Command[0] = s.earlier
	}
	if !s.peer.grants {
		s.peer.Command = append(s.peer.Command, "--node-kubeconfig", node)
	}
	return errors.Join(s.writeKubeconfig(own, token.Token), s.writeKubeconfig(node, nodeToken))
}

func (s *session) writeKubeconfig(path, token string) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "bench",
		Contexts:       map[string]*clientcmdapi.Context{"bench": {Cluster: "bench", AuthInfo: "bench"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"bench": {Server: cmp.Or(s.server, s.Config.Host), CertificateAuthority: s.Config.CAFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"bench": {Token: token}},
	}, path)
}

// process is a running driver.
type process struct {
	pid int
	// alive ends, with the cause, when a process that was started here does.
	alive context.Context
	stop  func()
}

// start runs the peer's command, if it has one, with its output going to a file.
func (p *peer) start(ctx context.Context, logPath string) (*process, error) {
	if len(p.Command) == 0 {
		return &process{p.PID, ctx, func() {}}, nil
	}
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, p.Command[0], p.Command[1:]...)
	cmd.Env = append(os.Environ(), "NODE="+nodeName, "SOCKET="+p.Socket)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	alive, ended := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() {
		err := cmd.Wait()
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL) // Whatever a peer's script left running.
		ended(errors.Join(fmt.Errorf("%s ended: see %s", p.Name, logPath), err))
	}()
	return &process{cmd.Process.Pid, alive, func() {
		_ = cmd.Process.Kill()
		<-alive.Done()
	}}, nil
}

// memory is in bytes.
func (p *process) memory() (resident, peak float64, err error) {
	status, err := p.status()
	return float64(status.VmRSS), float64(status.VmHWM), err
}

// anonymous is the resident memory that is not the program's own file, which the kernel can drop.
func (p *process) anonymous() (float64, error) {
	status, err := p.status()
	return float64(status.RssAnon), err
}

func (p *process) status() (procfs.ProcStatus, error) {
	proc, err := procfs.NewProc(p.pid)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return proc.NewStatus()
}

// spend adds the CPU time that the process uses during f. It reads the
// process's own clock, because /proc counts only in ticks of 10 ms.
func (p *process) spend(cpu *samples, f func() error) error {
	var before, after unix.Timespec
	clock := int32(^p.pid<<3 | 2) // As clock_getcpuclockid(3) makes it.
	err := errors.Join(unix.ClockGettime(clock, &before), f(), unix.ClockGettime(clock, &after))
	*cpu = append(*cpu, time.Duration(after.Nano()-before.Nano()).Seconds())
	return err
}

func driverMetrics(ctx context.Context) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+metricsAddress+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// increase returns how much each series of a metrics page rises during f.
func increase(ctx context.Context, scrape func(context.Context) ([]byte, error), f func() error) (harness.Metrics, error) {
	rise := harness.Metrics{}
	add := func(sign float64) func() error {
		return func() error {
			page, err := scrape(ctx)
			for _, sample := range regexp.MustCompile(`(?m)^(\w.*) (\S+)$`).FindAllStringSubmatch(string(page), -1) {
				value, parseErr := strconv.ParseFloat(sample[2], 64)
				rise[sample[1]] += sign * value
				err = errors.Join(err, parseErr)
			}
			return err
		}
	}
	return rise, inOrder(add(-1), f, add(1))
}
