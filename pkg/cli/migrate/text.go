package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// edit puts text at a node. Nodes do not record their ends, so edits only insert,
// or replace a plain scalar.
type edit struct {
	at *yaml.Node
	// skip and remove count bytes from the node's start.
	skip, remove int
	text         string
	// lines says that text is whole lines, which go above the node and its comments.
	lines bool
}

func isShared(n *yaml.Node) bool { return n.Anchor != "" || n.Kind == yaml.AliasNode }

// sharesPath reports whether an edit along a path of keys would show elsewhere too.
func sharesPath(n *yaml.Node, path ...string) bool {
	for _, name := range path {
		e := manifest.Find(n, name)
		if e.Key == nil {
			return false
		} else if e.In != n || isShared(e.Value) {
			return true
		}
		n = e.Value
	}
	return false
}

// checkItem refuses a volume that splitVolume cannot edit.
func checkItem(n *yaml.Node) error {
	if isShared(n) || slices.ContainsFunc(n.Content, yamlnode.IsMerge) {
		return errors.New("a YAML anchor shares it with other text; write it out")
	} else if len(n.Content) != 4 {
		return errors.New("a volume must have a name, one source and nothing else")
	}
	return nil
}

func margin(n *yaml.Node) string { return strings.Repeat(" ", n.Column-1) }

func isFlow(n *yaml.Node) bool { return n.Style&yaml.FlowStyle != 0 }

// splitVolume cuts a volume in two between its name and its source. The name
// gets csi, and the source gets the companion's name.
func splitVolume(w *manifest.Workload, index int, csi *corev1.CSIVolumeSource) edit {
	list, item := manifest.Lookup(w.TemplateNode(), "spec", "volumes"), w.Volumes[index]
	second, companion := item.Content[2], csi.VolumeAttributes["from"]
	var added [2]string
	if isFlow(item) { // Written as JSON, which is also YAML's flow style.
		encoded, _ := json.Marshal(csi) // Strings and a bool cannot fail.
		added = [2]string{`"csi": ` + string(encoded), `"name": ` + strconv.Quote(companion)}
	} else {
		added = [2]string{
			fmt.Sprintf("csi:\n%[1]s  driver: %[2]s\n%[1]s  readOnly: true\n%[1]s  volumeAttributes: {from: %[3]s}",
				margin(second), manifest.Quote(csi.Driver), manifest.Quote(companion)),
			"name: " + manifest.Quote(companion),
		}
	}
	if manifest.Find(item, "name").Key == second {
		slices.Reverse(added[:])
	}
	switch {
	case isFlow(list):
		return edit{at: second, text: added[0] + "}, {" + added[1] + ", "}
	case isFlow(item):
		return edit{at: second, text: added[0] + "}\n" + margin(list) + "- {" + added[1] + ", "}
	}
	dash := fmt.Sprintf("%-*s", second.Column-1, margin(list)+"-")
	return edit{at: second, lines: true, text: margin(second) + added[0] + "\n" + dash + added[1] + "\n"}
}

// prependTo puts prefix before the string at a path of keys, and adds what is missing of that path.
func prependTo(n *yaml.Node, prefix string, path ...string) edit {
	for ; len(path) > 0 && manifest.Lookup(n, path[0]) != nil; path = path[1:] {
		n = manifest.Lookup(n, path[0])
	}
	flow, block := strconv.Quote(prefix), " "+manifest.Quote(prefix)+"\n"
	for depth, name := range slices.Backward(path) {
		flow = "{" + strconv.Quote(name) + ": " + flow + "}"
		block = "\n" + margin(n) + strings.Repeat("  ", depth) + name + ":" + block
	}
	switch {
	case manifest.IsNull(n) && n.Value == "":
		return edit{at: n, text: " " + flow}
	case manifest.IsNull(n):
		return edit{at: n, remove: len(n.Value), text: flow}
	case n.Kind == yaml.ScalarNode && n.Style == 0:
		return edit{at: n, remove: len(n.Value), text: strconv.Quote(prefix + n.Value)}
	case n.Kind == yaml.ScalarNode:
		return edit{at: n, skip: len(`"`), text: prefix}
	case len(n.Content) == 0:
		return edit{at: n, skip: len("{"), text: flow[1 : len(flow)-1]}
	case isFlow(n):
		return edit{at: n.Content[0], text: flow[1:len(flow)-1] + ", "}
	}
	return edit{at: n.Content[0], lines: true, text: block[1:]}
}

// apply returns the edited text. New lines end as its first line does.
func apply(text string, edits []edit) string {
	newline := "\n"
	if first, _, _ := strings.Cut(text, "\n"); strings.HasSuffix(first, "\r") {
		newline = "\r\n"
	}
	slices.SortFunc(edits, func(a, b edit) int {
		return cmp.Or(cmp.Compare(a.at.Line, b.at.Line), cmp.Compare(a.at.Column, b.at.Column))
	})
	var out strings.Builder
	cursor, done, lineStart := yamlnode.NewCursor(text), 0, 0
	for _, e := range edits {
		if cursor.Line < e.at.Line {
			lineStart = cursor.Seek(e.at.Line, 1)
			if strings.HasPrefix(text[lineStart:], manifest.BOM) { // Files joined by cat keep their marks, which have no column.
				cursor.Offset += len(manifest.BOM)
			}
		}
		start := cursor.Seek(e.at.Line, e.at.Column) + e.skip
		if e.lines && strings.TrimSpace(text[lineStart:start]) == "" {
			start = aboveComments(text, lineStart)
		} else if e.lines { // The key follows a dash.
			e.text = strings.TrimLeft(e.text, " ") + margin(e.at)
		}
		start = min(max(start, done), len(text))
		out.WriteString(text[done:start] + strings.ReplaceAll(e.text, "\n", newline))
		done = min(start+e.remove, len(text))
	}
	out.WriteString(text[done:])
	return out.String()
}

// aboveComments moves from the start of a line to that of the comments above it.
func aboveComments(text string, start int) int {
	for start > 0 {
		previous := strings.LastIndexAny(strings.TrimSuffix(text[:start-1], "\r"), "\r\n") + 1
		if !strings.HasPrefix(strings.TrimSpace(text[previous:start]), "#") {
			break
		}
		start = previous
	}
	return start
}
