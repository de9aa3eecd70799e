// Package doctor examines a cluster's install of the driver, and says what would
// mend each gap. It changes nothing.
package doctor

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"
)

// State is the outcome of a check.
type State string

// The states of a Finding.
const (
	OK State = "ok"
	// Note is something optional that is not in use, or a fault that is not Keymount's.
	Note State = "note"
	// Problem is something that keeps pods from getting their volumes as the install intends.
	Problem State = "problem"
)

// Finding is one result of a check.
type Finding struct {
	Check  string `json:"check"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	// Names are the nodes or namespaces that the finding is about.
	Names []string `json:"names,omitempty"`
	// Fix is the one chart value or command that closes the gap.
	Fix string `json:"fix,omitempty"`
}

// Options say where the driver is expected.
type Options struct {
	DriverName, DriverNamespace string
}

// Examine reads the cluster and runs every check.
func Examine(ctx context.Context, config *rest.Config, opts Options) ([]Finding, error) {
	c, err := survey(ctx, config, opts)
	if err != nil {
		return nil, err
	}
	return c.findings(), nil
}

func (c *cluster) findings() (all []Finding) {
	for _, check := range []struct {
		name string
		run  func() []Finding
	}{
		{"driver", c.checkDriver},
		{"nodes", c.checkNodes},
		{"start-up taint", c.checkStartupTaint},
		{"node access", c.checkNodeAccess},
		{"trusted namespaces", c.checkTrusted},
		{"grants", c.checkGrants},
		{"label", c.checkLabel},
	} {
		for _, f := range merged(check.run()) {
			f.Check = check.name
			all = append(all, f)
		}
		if c.driver == nil && len(c.elsewhere) > 0 {
			break // The other checks would take the driver's options to be off.
		}
	}
	return all
}

// merged joins findings of one detail, so that a fault on a thousand nodes is one
// finding. Its fix is that of the first.
func merged(findings []Finding) (out []Finding) {
	index := map[string]int{}
	for _, f := range findings {
		if i, ok := index[f.Detail]; ok {
			out[i].Names = append(out[i].Names, f.Names...)
			continue
		}
		index[f.Detail] = len(out)
		out = append(out, f)
	}
	return out
}

func finding(state State, format string, args ...any) Finding {
	return Finding{State: state, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) about(name string) Finding {
	f.Names = []string{name}
	return f
}

func (f Finding) fix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// set gives a chart value as the fix.
func (f Finding) set(value string) Finding { return f.fix("set the chart value %s", value) }

// reinstall is the fix for an object of the chart that is missing or was changed.
func (f Finding) reinstall() Finding {
	return f.fix("run `helm upgrade` or apply the manifests again, with the values that you have")
}
