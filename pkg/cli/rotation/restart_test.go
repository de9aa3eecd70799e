package rotation_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/cli/rotation"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
)

// deployment has two old pods, which go 10 s after a restart. It is available again after a minute.
type deployment struct {
	script
	obstacle string
	refusal  error
	restarts []time.Time
}

func newDeployment() *deployment {
	d := &deployment{}
	for _, uid := range []string{"a", "b"} {
		pod := podMade(-time.Hour)
		pod.UID, pod.Controller = uid, &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", UID: "set"}
		pod.Copies = []fleet.Copy{{Ref: db, Container: "app", Field: "env", NotBefore: pod.Created}}
		d.pods = append(d.pods, pod)
	}
	return d
}

func (*deployment) WorkloadOf(context.Context, *fleet.Pod) (fleet.Workload, error) {
	return fleet.Workload{Kind: "Deployment", Namespace: "ns", Name: "web"}, nil
}

func (d *deployment) Restart(context.Context, fleet.Workload, time.Time) error {
	if d.refusal == nil {
		d.restarts = append(d.restarts, time.Now())
	}
	return d.refusal
}

func (d *deployment) Rollout(context.Context, fleet.Workload) (fleet.Rollout, error) {
	r := fleet.Rollout{Obstacle: d.obstacle}
	if len(d.restarts) > 0 && time.Since(d.restarts[0]) >= 10*time.Second {
		d.pods = nil
	}
	if len(d.restarts) > 0 && time.Since(d.restarts[0]) < time.Minute {
		r.Pending = "0 of 2 pods are available"
	}
	return r, nil
}

func TestRestartRollsOnceAndWaitsForTheRollout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDeployment()
		assert.Contains(t, wait(t, d, rotation.Options{Timeout: time.Minute}).Behind[0].Reason, "--restart would replace the pod")
		require.Empty(t, d.restarts)

		p := wait(t, d, rotation.Options{Restart: true, Timeout: 30 * time.Second})
		assert.Len(t, d.restarts, 1)
		require.Len(t, p.Behind, 1)
		assert.Equal(t, `Deployment "ns/web" is rolling: 0 of 2 pods are available`, p.Behind[0].Reason)

		d = newDeployment()
		assert.Empty(t, wait(t, d, rotation.Options{Restart: true, Timeout: time.Hour}).Behind)
		assert.Equal(t, time.Minute, time.Since(d.restarts[0]).Truncate(time.Minute))
	})
}

func TestRestartSaysWhatItCannotRoll(t *testing.T) {
	for want, change := range map[string]func(*deployment){
		"cannot be restarted: it is paused": func(d *deployment) { d.obstacle = "it is paused" },
		"cannot be restarted: forbidden":    func(d *deployment) { d.refusal = errors.New("forbidden") },
		"changed; replace the pod":          func(d *deployment) { d.pods[0].Controller = nil },
		"; replace the pod":                 func(d *deployment) { d.pods[0].Controller.APIVersion = "apps.kruise.io/v1beta1" },
		"on its way out":                    func(d *deployment) { d.pods[0].Terminating = true },
	} {
		d := newDeployment()
		d.pods = d.pods[:1]
		change(d)
		p := wait(t, d, rotation.Options{Restart: true})
		assert.Empty(t, d.restarts, want)
		assert.Contains(t, p.Behind[0].Reason, want)
	}
}

func TestRestartsForALagOnlyIfItLastsAndANewPodWouldHelp(t *testing.T) {
	for name, c := range map[string]struct {
		lasts    time.Duration
		lag      status.Lag
		stale    fault.Reason
		restarts int
	}{
		"sandbox":                 {time.Hour, status.Lag{Reason: status.ContainerUnseen, Restart: true}, "", 1},
		"container that ended":    {2 * time.Second, status.Lag{Reason: status.ContainerUnseen, Restart: true}, "", 0},
		"driver is still looking": {time.Hour, status.Lag{Reason: status.ContainerUnseen}, "", 0},
		"failed reload":           {time.Hour, status.Lag{Reason: status.ReloadFailed}, "", 0},
		"stuck subPath":           {time.Hour, status.Lag{Reason: status.SubPathBehind, Restart: true}, fault.SubPath, 1},
		"sandbox, broken source":  {time.Hour, status.Lag{Reason: status.ContainerUnseen, Restart: true}, fault.Missing, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			d, start := newDeployment(), time.Now()
			d.pods = d.pods[:1]
			d.pods[0].UID, d.pods[0].Copies = "uid", nil
			d.answer = func(s *fleet.Site) {
				v := hold(s, status.Fresh, "100")
				if time.Since(start) < c.lasts {
					v.Lags = []status.Lag{c.lag}
				}
				if c.stale != "" {
					v.State, v.Reason = status.Stale, string(c.stale)
				}
			}
			wait(t, d, rotation.Options{Restart: true, Timeout: time.Minute})
			assert.Len(t, d.restarts, c.restarts, name)
		})
	}
}
