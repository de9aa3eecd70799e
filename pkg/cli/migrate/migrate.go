// Package migrate turns secret, configMap and projected volumes into Keymount
// volumes that hold the same files. It edits the text, so all else stays as written.
package migrate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/cli/inspect"
	"github.com/keymount/keymount/pkg/cli/manifest"
)

// Result is a migration.
type Result struct {
	// Text is every file of the input, in one stream.
	Text string
	// Converted are the new volumes, at the positions of the old.
	Converted []*inspect.Volume
	// Notes say what behaves differently now, and Skipped what was left and why.
	Notes, Skipped []error
}

// candidate is a built-in volume of one workload. Through an alias, several can share their text.
type candidate struct {
	workload *manifest.Workload
	index    int
	// source is the volume's secret, configMap or projected entry.
	source     manifest.Entry
	attributes []attribute
	volume     *inspect.Volume
	notes      []string
	err        error
}

// Run converts each volume that it can convert exactly.
func Run(set *manifest.Set, driver string) (Result, error) {
	store := inspect.NewStore(set)
	var candidates []*candidate
	blocked := map[*yaml.Node]bool{}
	workloads := map[*manifest.File][]*manifest.Workload{}
	for _, w := range set.Workloads {
		workloads[w.File] = append(workloads[w.File], w)
		for i, node := range w.Volumes {
			for e := range manifest.Entries(node) {
				if slices.Contains([]string{"secret", "configMap", "projected"}, e.Name) && manifest.Resolve(e.Value).Kind == yaml.MappingNode {
					c := &candidate{workload: w, index: i, source: e}
					if c.err = c.convert(driver, store); c.err != nil {
						blocked[e.Key] = true
					}
					candidates = append(candidates, c)
				}
			}
		}
	}

	var result Result
	edits := map[*manifest.File][]*candidate{}
	for _, c := range candidates {
		if blocked[c.source.Key] {
			result.Skipped = append(result.Skipped, c.leftAlone())
			continue
		}
		edits[c.workload.File] = append(edits[c.workload.File], c)
		result.Converted = append(result.Converted, c.volume)
		for _, note := range c.notes {
			result.Notes = append(result.Notes, c.volume.Errorf("%s", note))
		}
	}
	var faults []error
	result.Text = join(set.Files, func(f *manifest.File) string {
		text := rewrite(f, edits[f], driver)
		if len(edits[f]) > 0 && !readsBack(text, workloads[f], edits[f]) {
			faults = append(faults, fmt.Errorf(`%s: cannot edit its volumes safely; write them without "?" keys or merge keys`, f.Name))
		}
		return text
	})
	return result, errors.Join(faults...)
}

func (c *candidate) node() *yaml.Node { return manifest.Resolve(c.workload.Volumes[c.index]) }

func (c *candidate) leftAlone() error {
	reason := c.err
	if reason == nil {
		reason = errors.New("a YAML alias shares it with a volume that cannot be converted")
	}
	w := c.workload
	return w.File.At(c.node()).Errorf("%s, volume %q: %s", w, w.Template.Spec.Volumes[c.index].Name, strings.ReplaceAll(reason.Error(), "\n", "; "))
}

func (c *candidate) notef(format string, args ...any) {
	c.notes = append(c.notes, fmt.Sprintf(format, args...))
}

// join makes one stream that kubectl reads. A single file gains nothing.
func join(files []*manifest.File, text func(*manifest.File) string) string {
	if len(files) == 1 && files[0].HadBOM {
		return manifest.BOM + text(files[0])
	}
	separate := len(files) > 1 && slices.ContainsFunc(files, func(f *manifest.File) bool { return !f.JSON })
	var out strings.Builder
	for i, f := range files {
		if i > 0 && !strings.HasSuffix(out.String(), "\n") {
			out.WriteString("\n")
		}
		if separate && !strings.HasPrefix(f.Text, "---") {
			out.WriteString("---\n")
		}
		out.WriteString(text(f))
	}
	return out.String()
}
