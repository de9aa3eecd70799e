package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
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
)

// withRealPods installs the chart, and gives measure a tenant on kubelet's node.
func (b *bench) withRealPods(ctx context.Context, w workload, measure func(*tenant) error) error {
	if _, err := b.CoreV1().Nodes().Get(ctx, cluster.NodeName, metav1.GetOptions{}); err != nil {
		return fmt.Errorf("real pods need kubelet and the driver's image, which `make bench` sets up: %w", err)
	}
	if err := b.InstallDriver(ctx); err != nil {
		return err
	}
	t, err := b.newTenant(ctx, w)
	if err != nil {
		return err
	}
	return errors.Join(measure(t), t.remove(ctx, time.Second))
}

// startPod runs the ith pod, with Keymount's volume or kubelet's, and returns
// where that volume is and the seconds from the pod's creation until it is Ready.
func (t *tenant) startPod(ctx context.Context, i int, kind string) (dir string, took float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience)
	defer cancel()
	pods, pod := t.CoreV1().Pods(t.namespace), t.pod(i, cluster.NodeName)
	dir = filepath.Join("kubernetes.io~csi", harness.VolumeName, "mount")
	if kind == kubelet {
		dir = filepath.Join("kubernetes.io~secret", harness.VolumeName)
		pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secretName(i % t.secrets)}}
	}
	start := time.Now()
	if pod, err = pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return "", 0, err
	}
	events, err := pods.Watch(ctx, metav1.SingleObject(pod.ObjectMeta))
	if err != nil {
		return "", 0, err
	}
	if _, err := watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) {
		now, ok := event.Object.(*corev1.Pod)
		return ok && cluster.Ready(now), nil
	}); err != nil {
		return "", 0, fmt.Errorf("pod %s/%s did not become ready: %w", t.namespace, pod.Name, err)
	}
	return filepath.Join(cluster.KubeletDir, "pods", string(pod.UID), "volumes", dir), time.Since(start).Seconds(), nil
}

// ready starts pods of the two kinds in turn, each with a Secret of its own, and deletes each once it is Ready.
func (b *bench) ready(ctx context.Context) error {
	return b.withRealPods(ctx, workload{secrets: 2 * b.pods}, func(t *tenant) error {
		kinds := [2]string{keymount, kubelet}
		took := [2]samples{make(samples, b.pods), make(samples, b.pods)}
		err := paced(ctx, 2*b.pods, startInterval, func(i int) (err error) {
			if _, took[i%2][i/2], err = t.startPod(ctx, i, kinds[i%2]); err != nil {
				return err
			}
			return t.CoreV1().Pods(t.namespace).Delete(ctx, t.pod(i, "").Name, *metav1.NewDeleteOptions(1))
		})
		if err == nil {
			margin := 1.96 * math.Hypot(took[0].relativeError(), took[1].relativeError()) * took[0].mean() / took[1].mean()
			b.report.row("Real pods: time to Ready, mean", seconds, atMost(1.05, kubelet)).set(keymount, took[0].mean()).set(kubelet, took[1].mean()).
				Note = fmt.Sprintf("ratio ±%.3f at 95%%, n=%d each", margin, b.pods)
		}
		return err
	})
}

// running measures pods that each have a Secret of their own, which is the most
// that they can cost the API server. Its metrics do not name clients, so only
// one kind of pod is active at a time.
func (b *bench) running(ctx context.Context) error {
	n := max(b.pods/4, 2)
	return b.withRealPods(ctx, workload{secrets: 2 * n}, func(t *tenant) error {
		r := &realPods{t, n, map[string]int{kubelet: 0, keymount: n}, make([]string, 2*n)}
		return inOrder(
			func() error { return r.start(ctx, kubelet, 0, n) },
			func() error {
				started := 0
				return tenfold(n, func(who string, upTo int) error {
					from := started
					started = upTo
					return inOrder(
						func() error { return r.start(ctx, keymount, from, upTo) },
						func() error { return r.commands(ctx, who) },
					)
				})
			},
			func() error { return r.updates(ctx, keymount, 2*settleTime) },
			// A delay depends on when the pod was last synced, so the updates cover a whole period.
			func() error { return r.updates(ctx, kubelet, syncPeriod/time.Duration(n)) },
		)
	})
}

// realPods are n pods of each kind, numbered from first[kind].
type realPods struct {
	*tenant
	n     int
	first map[string]int
	dirs  []string
}

// load is how the API server's metrics rose.
type load struct{ harness.Metrics }

func (r *realPods) load(ctx context.Context, f func() error) (load, error) {
	rise, err := increase(ctx, func(ctx context.Context) ([]byte, error) {
		return r.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	}, func() error { return inOrder(f, func() error { return sleep(ctx, time.Second) }) })
	return load{rise}, err
}

// requests have ended; a watch is counted only then.
func (l load) requests(resource string, verbs ...string) (sum float64) {
	for _, verb := range verbs {
		sum += l.Sum("apiserver_request_total", fmt.Sprintf(",resource=%q", resource), fmt.Sprintf("verb=%q", verb))
	}
	return sum
}

func (l load) reads() float64 { return l.requests("secrets", "GET", "LIST", "WATCH") }

func (l load) tokens() float64 { return l.Sum("apiserver_request_total", `subresource="token"`) }

func (l load) watches() float64 {
	return l.Sum("apiserver_longrunning_requests", `,resource="secrets"`, `verb="WATCH"`)
}

func (r *realPods) start(ctx context.Context, kind string, from, to int) error {
	l, err := r.load(ctx, func() error {
		return paced(ctx, to-from, startInterval/2, func(i int) (err error) {
			i += r.first[kind] + from
			r.dirs[i], _, err = r.startPod(ctx, i, kind)
			return err
		})
	})
	add := func(name string, total float64) {
		r.report.row("API load per pod: "+name, number).Figures[kind] += total / float64(r.n)
	}
	if err == nil {
		add("Secret reads at start", l.reads())
		add("token requests at start", l.tokens())
		add("pod reads at start", l.requests("pods", "GET"))
		add("open Secret watches", l.watches())
	}
	return err
}

func (r *realPods) commands(ctx context.Context, who string) error {
	title := func(name string) string { return fmt.Sprintf("keymount %s, %d real pods", name, r.n) }
	return errors.Join(
		r.command(ctx, title("status"), who, nil, "status", "--namespace", r.namespace),
		r.command(ctx, title("wait"), who, nil, "wait", "--namespace", r.namespace, "secret/"+secretName(r.first[keymount])),
	)
}

// updates changes the Secret of each pod of one kind.
func (r *realPods) updates(ctx context.Context, kind string, interval time.Duration) error {
	each, start := make([]samples, r.n), time.Now()
	l, err := r.load(ctx, func() error {
		return paced(ctx, r.n, interval, func(i int) error {
			pod := r.first[kind] + i
			return r.update(ctx, &each[i], pod, r.dirs[pod:pod+1])
		})
	})
	if err != nil {
		return err
	}
	delay := slices.Concat(each...).mean()
	r.report.row("Real pods: update until it shows, mean", seconds, faster(2000, kubelet)).set(kind, delay)
	r.report.row("API load per pod: Secret reads per update", number).set(kind, l.reads()/float64(r.n))
	if kind == kubelet {
		window := time.Since(start)
		r.report.row("API load per pod: reads and tokens per idle minute", number).set(keymount, (l.reads()+l.tokens())/float64(r.n)/window.Minutes()).
			Note = fmt.Sprintf("at most: all that both kinds asked in %.0f s", window.Seconds())
		if fanOut := r.report.find(fanOutRow(r.sized(fullNode))); fanOut != nil {
			fanOut.set(kubelet, delay)
		}
	}
	return nil
}
