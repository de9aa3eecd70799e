package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"runtime"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// BOM is the byte-order mark.
const BOM = "\ufeff"

const (
	// A document may grow by this factor when its aliases are expanded, and by MaxFileSize at most.
	maxAliasGrowth = 100
	// maxDepth bounds nesting, as the YAML and JSON parsers do.
	maxDepth = 10000
	// A parsed value takes some 200 bytes, however short it is. So beyond the first
	// freeValues, a file may have one for every bytesPerValue bytes. Manifests have fewer.
	freeValues, bytesPerValue = 1 << 20, 6
)

// File is the text of one input.
type File struct {
	Name string
	// Text is UTF-8, without a byte-order mark.
	Text string
	// HadBOM says that the file began with UTF-8's byte-order mark.
	HadBOM bool
	// JSON says that Text is a stream of JSON values.
	JSON bool
}

func newFile(name string, content []byte) (*File, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err == nil {
		decoded, _, err = transform.Bytes(encoding.UTF8Validator, decoded)
	}
	if err != nil {
		return nil, Position{name, 1 + bytes.Count(decoded, []byte("\n"))}.Errorf("the text is not UTF-8; save the file as UTF-8")
	}
	if limit := freeValues + len(decoded)/bytesPerValue; countValues(decoded) > limit {
		return nil, fmt.Errorf("%s has over %d values, too many for its size; split it, or leave out its long lists", name, limit)
	}
	return &File{Name: name, Text: string(decoded), HadBOM: bytes.HasPrefix(content, []byte(BOM))}, nil
}

// At returns where a node of this file starts.
func (f *File) At(n *yaml.Node) Position { return Position{f.Name, n.Line} }

// countValues counts, without parsing, the characters that can open a value.
func countValues(text []byte) (count int) {
	for _, mark := range []byte(",:-?[{") {
		count += bytes.Count(text, []byte{mark})
	}
	return count
}

// documents parses the file. Like kubectl it cuts YAML at each "---" first, so a
// syntax error hides nothing in other documents.
func (f *File) documents() (documents []*yaml.Node, faults []error) {
	if values, ok := parseJSON(f.Text); ok {
		f.JSON = true
		return values, nil
	}
	type piece struct {
		documents []*yaml.Node
		err       error
	}
	var pieces []*piece
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0)) // Parsing is most of any command's time.
	c := yamlnode.NewCursor(f.Text)
	start, firstLine := 0, 1
	cut := func(end int) {
		p, text, line := &piece{}, f.Text[start:end], firstLine
		group.Go(func() error {
			p.documents, p.err = f.parseYAML(text, line)
			return nil
		})
		pieces, start, firstLine = append(pieces, p), c.Offset, c.Line
	}
	for c.Offset < len(f.Text) {
		lineStart := c.Offset
		if isSeparator(f.Text[lineStart:c.Seek(c.Line+1, 1)]) {
			cut(lineStart)
		}
	}
	cut(len(f.Text))
	_ = group.Wait() // Each piece keeps its own error.
	for _, p := range pieces {
		documents, faults = append(documents, p.documents...), append(faults, p.err)
	}
	return documents, faults
}

// isSeparator reports whether a line only marks the start or end of a document.
func isSeparator(line string) bool {
	line = strings.TrimPrefix(line, BOM)
	if !strings.HasPrefix(line, "---") && !strings.HasPrefix(line, "...") {
		return strings.HasPrefix(line, "%YAML ")
	}
	rest := strings.TrimSpace(line[3:])
	return rest == "" || rest[0] == '#'
}

func (f *File) parseYAML(text string, firstLine int) (documents []*yaml.Node, err error) {
	for document, problem := range yamlnode.Documents(text) {
		if problem != nil {
			if strings.Contains(text, "{{") {
				problem.Message += " (if this is a Helm template, pass the output of helm template)"
			}
			return documents, Position{f.Name, firstLine + cmp.Or(problem.Line, 1) - 1}.Errorf("invalid YAML: %s", problem.Message)
		}
		size := shiftLines(document, firstLine-1)
		room := min(maxAliasGrowth*size, size+MaxFileSize)
		for depth, n := range yamlnode.Expanded(document) {
			if room -= sizeOf(n); room < 0 || depth > maxDepth {
				return documents, f.At(document).Errorf("aliases make this document endless, over %d times its size or %d MiB larger; use fewer",
					maxAliasGrowth, MaxFileSize>>20)
			}
		}
		documents = append(documents, document.Content...)
	}
	return documents, nil
}

// sizeOf is about what decoding a node takes, without those below it.
func sizeOf(n *yaml.Node) int { return 16 + len(n.Value) }

// shiftLines moves n and all below it down, and returns their size.
func shiftLines(n *yaml.Node, by int) int {
	n.Line += by
	size := sizeOf(n)
	for _, child := range n.Content {
		size += shiftLines(child, by)
	}
	return size
}
