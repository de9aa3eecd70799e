package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/prometheus/procfs"
)

// Whose a figure is, if not a peer's.
const (
	keymount = "Keymount"
	// byGrant and earlier read with each pod's token.
	byGrant = "Keymount, by grants"
	earlier = "earlier release"
	kubelet = "kubelet"
	floor   = "floor"
	// apiGet is the GET that was timed in between.
	apiGet = "GET"
	// baseline is Keymount on the smaller input.
	baseline = "baseline"
	bestPeer = "best peer"
)

type unit string

const (
	seconds unit = "seconds"
	size    unit = "bytes"
	number  unit = "number"
)

func (u unit) format(x float64) string {
	switch {
	case u == size && math.Abs(x) < 1<<20:
		return digits(x/(1<<10)) + " KiB"
	case u == size:
		return digits(x/(1<<20)) + " MiB"
	case u == number:
		return digits(x)
	case x < 1:
		return digits(x*1000) + " ms"
	}
	return digits(x) + " s"
}

// digits keeps three significant digits, and the whole of a larger number.
func digits(x float64) string {
	if x >= 100 {
		return fmt.Sprintf("%.0f", x)
	}
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// target bounds Keymount's figure, or its ratio to another figure.
type target struct {
	// Of names whose figure is bounded, if it is another variant's.
	Of      string  `json:"of,omitempty"`
	Against string  `json:"against,omitempty"`
	Bound   float64 `json:"bound"`
	// Faster makes Bound the least for the other figure over Keymount's.
	Faster bool    `json:"faster,omitempty"`
	Got    float64 `json:"got"`
	// Verdict is "met", "MISSED", or empty if the run lacks a figure.
	Verdict string `json:"verdict,omitempty"`
}

func limit(bound float64) target                  { return target{Bound: bound} }
func atMost(bound float64, against string) target { return target{Against: against, Bound: bound} }
func faster(bound float64, against string) target {
	return target{Against: against, Bound: bound, Faster: true}
}

// noWorse holds both ways of reading to an earlier release's figure.
func noWorse(others ...target) []target {
	const slack = 1.1
	return append(others, atMost(slack, earlier), target{Of: byGrant, Against: earlier, Bound: slack})
}

func (t *target) judge(figures map[string]float64) {
	got, measured := figures[cmp.Or(t.Of, keymount)]
	if t.Against != "" {
		measured = measured && figures[t.Against] > 0
		got /= figures[t.Against]
	}
	if !measured {
		return
	}
	met := got <= t.Bound
	if t.Faster {
		got = 1 / got
		met = got >= t.Bound
	}
	t.Got, t.Verdict = got, "MISSED"
	if met {
		t.Verdict = "met"
	}
}

func (t *target) describe(u unit) string {
	switch {
	case t.Against == "":
		return fmt.Sprintf("%s: ≤ %s", t.Verdict, u.format(t.Bound))
	case t.Faster:
		return fmt.Sprintf("%s: %sx ahead of %s (≥ %g)", t.Verdict, digits(t.Got), t.Against, t.Bound)
	}
	return fmt.Sprintf("%s: %sx %s (≤ %g)", t.Verdict, digits(t.Got), t.Against, t.Bound)
}

type row struct {
	Name    string             `json:"name"`
	Unit    unit               `json:"unit"`
	Figures map[string]float64 `json:"figures"`
	Targets []target           `json:"targets,omitempty"`
	// RateLimited lists the peers whose figure comes from their client's rate limit.
	RateLimited []string `json:"rateLimited,omitempty"`
	Note        string   `json:"note,omitempty"`
	charted     bool
	passes      map[string]samples
}

// pass adds one more figure of someone's, and keeps the median.
func (r *row) pass(who string, figure float64) *row {
	r.passes[who] = append(r.passes[who], figure)
	return r.set(who, r.passes[who].median())
}

func (r *row) set(who string, figure float64) *row {
	r.Figures[who] = figure
	return r
}

// report holds one run's figures. Times are medians unless a row's name says otherwise.
type report struct {
	Machine string   `json:"machine"`
	Peers   []string `json:"peers,omitempty"`
	Rows    []*row   `json:"rows"`
}

func (r *report) find(name string) *row {
	if i := slices.IndexFunc(r.Rows, func(row *row) bool { return row.Name == name }); i >= 0 {
		return r.Rows[i]
	}
	return nil
}

// row returns the row of that name, which it adds at first use.
func (r *report) row(name string, u unit, targets ...target) *row {
	if r.find(name) == nil {
		r.Rows = append(r.Rows, &row{Name: name, Unit: u, Figures: map[string]float64{}, passes: map[string]samples{}, Targets: targets})
	}
	return r.find(name)
}

// judge compares the figures, once they are all in.
func (r *report) judge(peers []peer) {
	for _, p := range peers {
		r.Peers = append(r.Peers, p.Name)
		for _, row := range r.Rows {
			figure, measured := row.Figures[p.Name]
			if measured {
				row.set(bestPeer, min(figure, cmp.Or(row.Figures[bestPeer], math.Inf(1))))
			}
			if lifted := row.Figures[p.Lifted]; row.Unit == seconds && lifted > 0 && figure > 2*lifted {
				row.RateLimited = append(row.RateLimited, p.Name)
			}
		}
	}
	for _, row := range r.Rows {
		for i := range row.Targets {
			row.Targets[i].judge(row.Figures)
		}
	}
}

func (b *bench) describeMachine() error {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	cpus, cpuErr := proc.CPUInfo()
	kernel, kernelErr := os.ReadFile("/proc/sys/kernel/osrelease")
	server, serverErr := b.Discovery().ServerVersion()
	if err := errors.Join(cpuErr, kernelErr, serverErr); err != nil {
		return err
	}
	b.report.Machine = fmt.Sprintf("%d cores of %s, Linux %s, Kubernetes %s, %s",
		runtime.NumCPU(), cpus[0].ModelName, strings.TrimSpace(string(kernel)), server.GitVersion, runtime.Version())
	return nil
}

// write prints the table, and writes those files that have a path.
func (r *report) write(out io.Writer, jsonPath, svgPath string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, r.table())
	err = errors.Join(err, table.Flush())
	if jsonPath != "" {
		text, jsonErr := json.MarshalIndent(r, "", "  ")
		err = errors.Join(err, jsonErr, os.WriteFile(jsonPath, append(text, '\n'), 0o644))
	}
	if svgPath != "" {
		chart, chartErr := r.chart()
		if chartErr == nil {
			chartErr = os.WriteFile(svgPath, []byte(chart), 0o644)
		}
		err = errors.Join(err, chartErr)
	}
	return err
}

func (r *report) table() string {
	var text strings.Builder
	verdicts := map[string]int{}
	fmt.Fprintf(&text, "\n%s\nTimes are medians. A baseline is the same input at a tenth of the size, or with 1 source or account.\n\n", r.Machine)
	text.WriteString("\tKeymount\tFloor\tGET\tBaseline\tTargets and notes\n")
	for _, row := range r.Rows {
		text.WriteString(row.Name)
		for _, who := range []string{keymount, floor, apiGet, baseline} {
			text.WriteString("\t")
			if figure, measured := row.Figures[who]; measured {
				text.WriteString(row.Unit.format(figure))
			}
		}
		notes := map[string][]string{}
		for _, t := range row.Targets {
			if verdicts[t.Verdict]++; t.Verdict != "" {
				notes[t.Of] = append(notes[t.Of], t.describe(row.Unit))
			}
		}
		join := func(of, last string) string {
			return strings.TrimSuffix(strings.Join(append(notes[of], last), "; "), "; ")
		}
		fmt.Fprintf(&text, "\t%s\n", join("", row.Note))
		for _, who := range slices.Concat([]string{byGrant, earlier}, r.Peers, []string{kubelet}) {
			if figure, measured := row.Figures[who]; measured {
				fmt.Fprintf(&text, "    %s\t%s\t\t\t\t%s\n", who, row.Unit.format(figure), join(who, row.remark(who)))
			}
		}
	}
	fmt.Fprintf(&text, "\n%d targets met, %d missed, %d not judged for want of another's figure.\n", verdicts["met"], verdicts["MISSED"], verdicts[""])
	return text.String()
}

// remark sets another's figure against Keymount's.
func (r *row) remark(who string) (text string) {
	if ours := r.Figures[keymount]; ours > 0 && r.Unit != number {
		text = digits(r.Figures[who]/ours) + "x"
	}
	if slices.Contains(r.RateLimited, who) {
		text += ", from its client's rate limit"
	}
	return text
}
