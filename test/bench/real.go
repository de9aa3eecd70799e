package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/harness"
)

const (
	// startInterval spreads pods evenly over the second between kubelet's looks at its containers.
	startInterval = 618 * time.Millisecond
	// syncPeriod is the mean time between kubelet's syncs of an idle pod.
	syncPeriod = 75 * time.Second

	liveLabel = "keymount.dev/live"
)

// kindOf says whose volumes the ith real pod has. The kinds take turns.
func kindOf(i int) string { return []string{keymount, kubelet}[i%2] }

// withRealPods installs the chart, and gives measure a tenant on kubelet's node.
func (b *bench) withRealPods(ctx context.Context, w workload, measure func(*tenant) error) error {
	if _, err := b.CoreV1().Nodes().Get(ctx, cluster.NodeName, metav1.GetOptions{}); err != nil {
		return fmt.Errorf("real pods need kubelet and the driver's image, which `make bench` sets up: %w", err)
	}
	if err := b.InstallDriver(ctx, "--set", "nodeAccess.kubeconfig="+b.Dir+"/node.conf"); err != nil {
		return err
	}
	t, err := b.newTenant(ctx, w)
	if err != nil {
		return err
	}
	err = cluster.Until(ctx, func() error {
		pod, err := t.CoreV1().Pods(t.namespace).Create(ctx, t.realPod(0), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.CSI != nil }) {
			return errors.New("the admission policy does not convert a labelled pod; it needs Kubernetes 1.34")
		}
		return err
	})
	if err == nil {
		err = measure(t)
	}
	return errors.Join(err, t.remove(ctx, time.Second))
}

// realPod has a built-in volume of its own Secret. Only its label depends on its kind.
func (t *tenant) realPod(i int) *corev1.Pod {
	pod := t.pod(i, cluster.NodeName)
	pod.Labels = map[string]string{liveLabel: fmt.Sprint(kindOf(i) == keymount)}
	pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secretName(i % t.secrets)}}
	return pod
}

// startPod returns the pod as created, and the seconds from then until it is Ready.
func (t *tenant) startPod(ctx context.Context, pod *corev1.Pod) (_ *corev1.Pod, took float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience)
	defer cancel()
	pods, start := t.CoreV1().Pods(t.namespace), time.Now()
	if pod, err = pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return nil, 0, err
	}
	events, err := pods.Watch(ctx, metav1.SingleObject(pod.ObjectMeta))
	if err != nil {
		return nil, 0, err
	}
	if _, err := watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) {
		now, ok := event.Object.(*corev1.Pod)
		return ok && cluster.Ready(now), nil
	}); err != nil {
		return nil, 0, fmt.Errorf("pod %s/%s did not become ready: %w", t.namespace, pod.Name, err)
	}
	return pod, time.Since(start).Seconds(), nil
}

// ready starts pods with four volumes, each of a Secret of its own, and deletes each pod once it is Ready.
func (b *bench) ready(ctx context.Context) error {
	const volumes = 4
	n := 2 * b.pods
	return b.withRealPods(ctx, workload{secrets: volumes * n}, func(t *tenant) error {
		took := map[string]samples{keymount: make(samples, b.pods), kubelet: make(samples, b.pods)}
		err := paced(ctx, n, startInterval, func(i int) (err error) {
			pod := t.realPod(i)
			for v := 1; v < volumes; v++ {
				mountSecret(pod, secretName(v*n+i))
			}
			if _, took[kindOf(i)][i/2], err = t.startPod(ctx, pod); err != nil {
				return err
			}
			return t.CoreV1().Pods(t.namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(1))
		})
		if err == nil {
			ours, theirs := took[keymount], took[kubelet]
			margin := 1.96 * math.Hypot(ours.relativeError(), theirs.relativeError()) * ours.mean() / theirs.mean()
			b.report.row("Real pods: time to Ready with four volumes, mean", seconds, atMost(1.05, kubelet)).set(keymount, ours.mean()).set(kubelet, theirs.mean()).
				Note = fmt.Sprintf("ratio ±%.3f at 95%%, n=%d each", margin, b.pods)
		}
		return err
	})
}

// mountSecret gives a pod one more built-in volume.
func mountSecret(pod *corev1.Pod, name string) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}})
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
}

// running measures pods that each have a Secret and an account of their own, which
// is the most that they can cost the API server.
func (b *bench) running(ctx context.Context) error {
	n := max(b.pods/4, 2)
	return b.withRealPods(ctx, workload{secrets: 2 * n, accounts: 2 * n}, func(t *tenant) error {
		r := &realPods{tenant: t, n: n}
		var started, finished time.Time
		log, err := b.requestsDuring(ctx, func() error {
			return inOrder(
				func() error {
					return tenfold(n, func(who string, n int) error {
						return inOrder(func() error { return r.start(ctx, n) }, func() error { return r.commands(ctx, who) })
					})
				},
				func() error { started = time.Now(); return r.updates(ctx, 0, 2*settleTime) },
				// A delay depends on when the pod was last synced, so the updates cover a whole period.
				func() error { return r.updates(ctx, 1, syncPeriod/time.Duration(n)) },
				func() error { finished = time.Now(); return t.remove(ctx, time.Second) },
				func() error { return sleep(ctx, 2*time.Second) },
			)
		})
		if err == nil {
			r.reportLoad(log, started, finished)
		}
		return err
	})
}

// realPods are up to n pods of each kind.
type realPods struct {
	*tenant
	n    int
	dirs []string
}

// start adds pods until there are n of each kind.
func (r *realPods) start(ctx context.Context, n int) error {
	from := len(r.dirs)
	r.dirs = append(r.dirs, make([]string, 2*n-from)...)
	return paced(ctx, 2*n-from, startInterval/2, func(i int) error {
		i += from
		pod, _, err := r.startPod(ctx, r.realPod(i))
		if err != nil {
			return err
		}
		dir := filepath.Join("kubernetes.io~csi", harness.VolumeName, "mount")
		if kindOf(i) == kubelet {
			dir = filepath.Join("kubernetes.io~secret", harness.VolumeName)
		}
		r.dirs[i] = filepath.Join(cluster.KubeletDir, "pods", string(pod.UID), "volumes", dir)
		return nil
	})
}

func (r *realPods) commands(ctx context.Context, who string) error {
	title := func(name string) string { return fmt.Sprintf("keymount %s, %d real pods", name, r.n) }
	return errors.Join(
		r.command(ctx, title("status"), who, nil, "status", "--namespace", r.namespace),
		r.command(ctx, title("wait"), who, nil, "wait", "--namespace", r.namespace, "secret/"+secretName(0)),
	)
}

// updates changes the Secret of each pod of the first one's kind.
func (r *realPods) updates(ctx context.Context, first int, interval time.Duration) error {
	each := make([]samples, r.n)
	err := paced(ctx, r.n, interval, func(i int) error {
		pod := first + 2*i
		return r.update(ctx, &each[i], pod, r.dirs[pod:pod+1])
	})
	if err != nil {
		return err
	}
	kind, delay := kindOf(first), slices.Concat(each...).mean()
	r.report.row("Real pods: update until it shows, mean", seconds, faster(2000, kubelet)).set(kind, delay)
	if fanOut := r.report.find(fanOutRow(r.sized(fullNode))); fanOut != nil && kind == kubelet {
		fanOut.set(kubelet, delay)
	}
	return nil
}

// reportLoad counts what kubelet and the driver together asked for a pod's Secret and
// token. Between started and finished, every Secret changed once.
func (r *realPods) reportLoad(log requests, started, finished time.Time) {
	subject := regexp.MustCompile(`/` + r.namespace + `/(?:secrets|serviceaccounts)\b.*(?:secret|account)-\d*(\d)\b`)
	isWatch := func(q request) bool { return q.verb == "WATCH" }
	isToken := func(q request) bool { return strings.Contains(q.uri, "/token") }
	for _, kind := range []string{keymount, kubelet} {
		own := log.where(func(q request) bool {
			match := subject.FindStringSubmatch(q.uri)
			return match != nil && kindOf(int(match[1][0]-'0')) == kind && (q.client == "kubelet" || q.client == "keymount-driver")
		})
		add := func(name string, some requests, targets ...target) *row {
			return r.report.row("API load per pod: "+name, number, targets...).set(kind, float64(len(some))/float64(r.n))
		}
		atStart := own.where(func(q request) bool { return q.began.Before(started) })
		add("Secret reads at start", atStart.where(func(q request) bool { return !isWatch(q) && !isToken(q) }))
		add("token requests at start", atStart.where(isToken))
		add("requests while running, with one change", own.where(func(q request) bool { return q.began.After(started) && q.began.Before(finished) }), limit(0)).
			Note = "in " + finished.Sub(started).Round(time.Second).String()
		lasting := own.where(func(q request) bool { return isWatch(q) && q.ended.After(finished) })
		add("lasting watches", lasting, atMost(1, kubelet))
		r.report.row("API load per pod: watch renewals an hour", number, atMost(1.1, kubelet)).set(kind, time.Hour.Seconds()/lasting.timeouts().mean())
		if companions := own.where(func(q request) bool { return isWatch(q) && q.client == "kubelet" }); kind == keymount && len(companions) > 0 {
			lifetimes := companions.lifetimes()
			add("kubelet's watches on a companion", companions).
				Note = fmt.Sprintf("they last %s on average, and at most %s", seconds.format(lifetimes.mean()), seconds.format(lifetimes.quantile(1)))
		}
	}
}
