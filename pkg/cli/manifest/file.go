package manifest

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// BOM is the byte-order mark.
const BOM = "\ufeff"

// A document may grow by this factor when its aliases are expanded.
const maxAliasGrowth = 100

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
	return &File{Name: name, Text: string(decoded), HadBOM: bytes.HasPrefix(content, []byte(BOM))}, nil
}

// At returns where a node of this file starts.
func (f *File) At(n *yaml.Node) Position { return Position{f.Name, n.Line} }

// EndsLine reports whether a line ends with r, given the rune after it. The rule
// is the YAML parser's, so that lines counted by it agree with those of nodes.
func EndsLine(r, next rune) bool {
	return r == '\n' || r == '\r' && next != '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}

// cursor walks forward through a text, counting lines and columns as nodes do.
type cursor struct {
	text                 string
	offset, line, column int
}

func newCursor(text string) *cursor { return &cursor{text: text, line: 1, column: 1} }

func (c *cursor) step() {
	r, size := utf8.DecodeRuneInString(c.text[c.offset:])
	c.offset += size
	c.column++
	next, _ := utf8.DecodeRuneInString(c.text[c.offset:])
	if EndsLine(r, next) {
		c.line, c.column = c.line+1, 1
	}
}

// nextLine returns the rest of the line, with its ending.
func (c *cursor) nextLine() string {
	start := c.offset
	for line := c.line; c.line == line && c.offset < len(c.text); {
		c.step()
	}
	return c.text[start:c.offset]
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
	c := newCursor(f.Text)
	start, firstLine := 0, 1
	cut := func(end int) {
		p, text, line := &piece{}, f.Text[start:end], firstLine
		group.Go(func() error {
			p.documents, p.err = f.parseYAML(text, line)
			return nil
		})
		pieces, start, firstLine = append(pieces, p), c.offset, c.line
	}
	for c.offset < len(f.Text) {
		lineStart := c.offset
		if isSeparator(c.nextLine()) {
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

func (f *File) parseYAML(text string, firstLine int) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return documents, f.syntaxError(err, text, firstLine)
		}
		budget := maxAliasGrowth * shiftLines(&document, firstLine-1)
		if !fits(&document, &budget, 0) {
			return documents, f.At(&document).Errorf("aliases make this document endless, or over %d times its size", maxAliasGrowth)
		}
		documents = append(documents, document.Content...)
	}
}

// shiftLines moves n and all below it down, and counts those nodes.
func shiftLines(n *yaml.Node, by int) int {
	n.Line += by
	count := 1
	for _, child := range n.Content {
		count += shiftLines(child, by)
	}
	return count
}

// fits reports whether n, with its aliases expanded, has at most budget nodes.
func fits(n *yaml.Node, budget *int, depth int) bool {
	if *budget--; *budget < 0 || depth > maxDepth {
		return false
	}
	for _, child := range Resolve(n).Content {
		if !fits(child, budget, depth+1) {
			return false
		}
	}
	return true
}

var (
	parserMessage = regexp.MustCompile(`^(?s)(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

func (f *File) syntaxError(err error, text string, firstLine int) error {
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // The parser gives no number for the first line.
	message := parts[2]
	// This message alone quotes the input, which may be a password that starts with "*".
	if anchor := unknownAnchor.FindStringSubmatch(message); anchor != nil {
		before, _, _ := strings.Cut(text, "*"+anchor[1])
		line, message = 1+strings.Count(before, "\n"), `an alias has no anchor; quote a value that starts with "*"`
	}
	if strings.Contains(text, "{{") {
		message += " (if this is a Helm template, pass the output of helm template)"
	}
	return Position{f.Name, firstLine + max(line, 1) - 1}.Errorf("invalid YAML: %s", message)
}
