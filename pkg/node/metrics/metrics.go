// Package metrics defines every Prometheus metric of the driver. Labels come
// from small fixed sets: never a pod, namespace or object name.
package metrics

import (
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/status"
)

// Metrics are the instruments that the driver updates as it works.
type Metrics struct {
	PublishDuration prometheus.Histogram
	UpdateDuration  prometheus.Histogram
	Renders         prometheus.Counter
	Writes          prometheus.Counter
	Recoveries      prometheus.Counter
	Watches         prometheus.Gauge
	Registered      prometheus.Gauge
	// APIRequests has the labels verb and code.
	APIRequests *prometheus.CounterVec
	// Reloads has the label result.
	Reloads *prometheus.CounterVec

	errors   *prometheus.CounterVec
	registry *prometheus.Registry
}

// New returns the metrics in a registry of their own.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	duration := func(name, help string) prometheus.Histogram {
		return with.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.0005, 2, 15)})
	}
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	return &Metrics{
		PublishDuration: duration("keymount_publish_duration_seconds", "Time taken by successful first publishes."),
		UpdateDuration:  duration("keymount_update_duration_seconds", "Time from a change reaching the driver to its files being in place."),
		Renders:         counter("keymount_renders_total", "Times that files were computed from sources."),
		Writes:          counter("keymount_writes_total", "Times that a volume's files changed."),
		Recoveries:      counter("keymount_recoveries_total", "Times that a stale volume became fresh."),
		Watches:         gauge("keymount_watches", "Open watches on Secrets and ConfigMaps."),
		Registered:      gauge("keymount_registered", "1 once kubelet has accepted the driver."),
		APIRequests: with.NewCounterVec(prometheus.CounterOpts{
			Name: "keymount_api_requests_total", Help: "Requests to the API server; code is \"none\" without an answer.",
		}, []string{"verb", "code"}),
		Reloads: with.NewCounterVec(prometheus.CounterOpts{
			Name: "keymount_reloads_total", Help: "Attempts to tell an application of a change; result is \"delivered\" or \"failed\".",
		}, []string{"result"}),
		errors: with.NewCounterVec(prometheus.CounterOpts{
			Name: "keymount_errors_total", Help: "Failed calls from kubelet, and updates that left a volume stale.",
		}, []string{"operation", "reason"}),
		registry: registry,
	}
}

// CountError counts one failed operation under its error's reason.
func (m *Metrics) CountError(operation string, err error) {
	m.errors.WithLabelValues(operation, string(fault.ReasonOf(err))).Inc()
}

// Handler serves the metrics, with the node's volumes and budget read at each
// scrape. Call it once.
func (m *Metrics) Handler(report func() status.Report, memory *budget.Budget) http.Handler {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	var (
		volumes   = desc("keymount_volumes", "Published volumes.")
		untracked = desc("keymount_untracked_volumes", "Mounted volumes that get no updates until their next republish.")
		stale     = desc("keymount_stale_volumes", "Volumes that do not follow their sources.", "reason")
		staleFor  = desc("keymount_stale_seconds", "The longest time for which a volume has been stale.")
		lagging   = desc("keymount_lagging_volumes", "Volumes whose applications may not have the current files.", "reason")
		limit     = desc("keymount_budget_limit_bytes", "The node's memory budget.")
		used      = desc("keymount_budget_used_bytes", "The part of the budget that is claimed.")
		largest   = desc("keymount_budget_largest_namespace_bytes", "The most that one namespace claims; it may claim half the budget.")
	)
	m.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		emit := func(desc *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
		}
		node := report()
		node.Volumes = slices.DeleteFunc(node.Volumes, func(v status.Volume) bool { return v.State == status.Publishing })
		byReason, longest := staleness(node.Volumes)
		for reason, count := range byReason {
			emit(stale, float64(count), string(reason))
		}
		for reason, count := range lags(node.Volumes) {
			emit(lagging, float64(count), string(reason))
		}
		emit(staleFor, longest.Seconds())
		emit(volumes, float64(len(node.Volumes)))
		emit(untracked, float64(node.Untracked))
		usage := memory.Usage()
		emit(limit, float64(usage.Limit))
		emit(used, float64(usage.Used))
		emit(largest, float64(usage.LargestNamespace))
	}))
	// Compression would cost a megabyte of memory to save a few kilobytes.
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

func staleness(volumes []status.Volume) (byReason map[fault.Reason]int, longest time.Duration) {
	// Zeros are reported too, so that an absent series means an absent driver.
	byReason = map[fault.Reason]int{
		fault.Invalid: 0, fault.Missing: 0, fault.Collision: 0, fault.Limit: 0,
		fault.Forbidden: 0, fault.Unauthorized: 0, fault.Unavailable: 0, fault.Internal: 0,
	}
	for _, v := range volumes {
		if v.State == status.Stale {
			byReason[fault.Reason(v.Reason)]++
			longest = max(longest, time.Since(v.StaleSince))
		}
	}
	return byReason, longest
}

func lags(volumes []status.Volume) map[status.LagReason]int {
	byReason := map[status.LagReason]int{}
	for _, reason := range []status.LagReason{status.ReloadPending, status.ReloadFailed, status.SubPathBehind, status.ContainerUnseen} {
		byReason[reason] = 0
		for _, v := range volumes {
			if slices.ContainsFunc(v.Lags, func(lag status.Lag) bool { return lag.Reason == reason }) {
				byReason[reason]++
			}
		}
	}
	return byReason
}
