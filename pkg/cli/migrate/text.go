package migrate

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/cli/manifest"
)

// editor finds nodes in a file's text. It works on runes, as their columns do.
type editor struct {
	text       []rune
	lineStarts []int
	newline    string
}

// rewrite replaces each candidate's source with a csi source.
func rewrite(f *manifest.File, candidates []*candidate, driver string) string {
	if len(candidates) == 0 {
		return f.Text
	}
	e := newEditor(f.Text)
	candidates = slices.SortedFunc(slices.Values(candidates), func(a, b *candidate) int {
		return cmp.Compare(e.offset(a.source.Key), e.offset(b.source.Key))
	})
	candidates = slices.CompactFunc(candidates, func(a, b *candidate) bool { return a.source.Key == b.source.Key })

	var out strings.Builder
	done := 0
	for _, c := range candidates {
		out.WriteString(string(e.text[done:max(done, e.offset(c.source.Key))]))
		var comments []comment
		flow := c.node().Style&yaml.FlowStyle != 0
		if done, comments = e.extent(c.source, flow); flow {
			out.WriteString(e.flow(c, driver, comments))
		} else {
			out.WriteString(e.block(c, driver, comments))
		}
	}
	out.WriteString(string(e.text[done:]))
	return out.String()
}

func newEditor(text string) *editor {
	e := &editor{text: []rune(text), lineStarts: []int{0}, newline: "\n"}
	for i := range e.text {
		if e.endsLine(i) {
			e.lineStarts = append(e.lineStarts, i+1)
		}
	}
	if first, _, _ := strings.Cut(text, "\n"); strings.HasSuffix(first, "\r") {
		e.newline = "\r\n"
	}
	return e
}

// at returns the rune at i, and a line feed outside the text.
func (e *editor) at(i int) rune {
	if i < 0 || i >= len(e.text) {
		return '\n'
	}
	return e.text[i]
}

func (e *editor) endsLine(i int) bool { return manifest.EndsLine(e.at(i), e.at(i+1)) }

func (e *editor) offset(n *yaml.Node) int {
	start := e.lineStarts[n.Line-1]
	if string(e.at(start)) == manifest.BOM { // Files joined by cat keep their marks, which have no column.
		start++
	}
	return start + n.Column - 1
}

// blanksBefore returns the spaces and tabs that end at i, and whether they begin their line.
func (e *editor) blanksBefore(i int) (blanks string, first bool) {
	start := i
	for e.at(start-1) == ' ' || e.at(start-1) == '\t' {
		start--
	}
	return string(e.text[start:i]), e.endsLine(start - 1)
}

// comment is a comment inside the text that is replaced.
type comment struct {
	// gap is the blank before a comment that follows something on its line.
	gap, text  string
	line, next int
}

// extent returns where an entry ends, which nodes do not record, and its comments.
func (e *editor) extent(entry manifest.Entry, inFlow bool) (end int, comments []comment) {
	starts := map[int]*yaml.Node{}
	e.index(entry.Key, starts)
	e.index(entry.Value, starts)
	line, depth := entry.Key.Line, 0
	valueStart := e.offset(entry.Value)
	for i := e.offset(entry.Key); i < len(e.text); i++ {
		for line < len(e.lineStarts) && e.lineStarts[line] <= i {
			line++
		}
		r := e.text[i]
		if unicode.IsSpace(r) {
			continue
		}
		gap, first := e.blanksBefore(i)
		if r == '#' && (first || gap != "") {
			start := i
			for !e.endsLine(i+1) && e.at(i+1) != '\r' {
				i++
			}
			if first {
				gap = ""
			} else if !inFlow {
				end = i + 1
			}
			comments = append(comments, comment{gap, string(e.text[start : i+1]), line, i + 1})
			continue
		}
		if depth == 0 && i > valueStart && (inFlow && (gap != "" || r == ',' || r == '}' || first) || first && len(gap) < entry.Key.Column) {
			break
		}
		switch n := starts[i]; {
		case n != nil && n.Kind == yaml.ScalarNode:
			i = e.closingQuote(i)
		case n != nil:
			depth++
		case depth > 0 && (r == '}' || r == ']'):
			depth--
		}
		end = i + 1
	}
	return end, slices.DeleteFunc(comments, func(c comment) bool { return c.next > end })
}

// index records where quotes and brackets open.
func (e *editor) index(n *yaml.Node, starts map[int]*yaml.Node) {
	opener := e.at(e.offset(n))
	if n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 || n.Style&yaml.FlowStyle != 0 && (opener == '{' || opener == '[') {
		starts[e.offset(n)] = n
	}
	for _, child := range n.Content {
		e.index(child, starts)
	}
}

func (e *editor) closingQuote(open int) int {
	quote := e.text[open]
	i := open + 1
	for ; i < len(e.text); i++ {
		if quote == '"' && e.text[i] == '\\' || quote == '\'' && e.text[i] == quote && e.at(i+1) == quote {
			i++
		} else if e.text[i] == quote {
			break
		}
	}
	return i
}

// block writes the new source in block style, each comment beside the field that it was beside.
func (e *editor) block(c *candidate, driver string, comments []comment) string {
	key, step := c.source.Key, "  "
	if value := c.source.Value; value.Kind == yaml.MappingNode && value.Style == 0 {
		step = strings.Repeat(" ", max(1, value.Column-key.Column))
	}
	lines := []line{
		{"csi:", key.Line},
		{text: step + "driver: " + manifest.Quote(driver)},
		{text: step + "readOnly: true"},
		{text: step + "volumeAttributes:"},
	}
	for _, a := range c.attributes {
		value := "|"
		if a.block == nil {
			value = manifest.Quote(a.value)
		}
		lines = append(lines, line{step + step + a.name + ": " + value, a.from})
		lines = append(lines, indent(step+step+step, a.block)...)
	}

	var out []string
	for _, l := range lines {
		margin := l.text[:len(l.text)-len(strings.TrimLeft(l.text, " "))]
		for ; len(comments) > 0 && comments[0].line <= l.from; comments = comments[1:] {
			if comments[0].line == l.from && comments[0].gap != "" {
				l.text += comments[0].gap + comments[0].text
			} else {
				out = append(out, margin+comments[0].text)
			}
		}
		out = append(out, l.text)
	}
	for _, rest := range comments {
		out = append(out, step+rest.text)
	}
	return strings.Join(out, e.newline+strings.Repeat(" ", key.Column-1))
}

// flow writes the new source as JSON, which is also YAML's flow style.
func (e *editor) flow(c *candidate, driver string, comments []comment) string {
	var out strings.Builder
	margin, ownLine := e.blanksBefore(e.offset(c.source.Key))
	for _, comment := range comments {
		out.WriteString(" " + comment.text + e.newline + strings.Repeat(" ", c.source.Key.Column-1))
	}
	csi := newCSI(driver, c.attributes)
	encoded, _ := json.Marshal(csi) // Strings and a bool cannot fail.
	if value := c.source.Value; ownLine && len(value.Content) > 0 {
		if inner, multiline := e.blanksBefore(e.offset(value.Content[0])); multiline {
			encoded, _ = json.MarshalIndent(csi, margin, strings.TrimPrefix(inner, margin))
		}
	}
	out.WriteString(`"csi": ` + strings.ReplaceAll(string(encoded), "\n", e.newline))
	return out.String()
}
