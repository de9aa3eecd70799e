package template

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/keymount/keymount/pkg/fault"
)

const (
	defaultOpen  = "${"
	defaultClose = "}"
	blanks       = " \t"
	whitespace   = " \t\r\n"

	maxPlaceholders   = 50_000
	maxFilters        = 16
	maxDelimiterBytes = 16
)

// placeholder is one occurrence of an expression in a template.
type placeholder struct {
	use
	offset   int
	spelling string
}

// use is an expression in a slot. Equal uses are checked once.
type use struct {
	*expression
	slot slot
}

// expression is what stands between the delimiters. Placeholders that are spelt
// alike share one, which is evaluated once.
type expression struct {
	name       string
	fallback   string
	hasDefault bool
	filters    []filter
	kind       kind // of the last filter
	// multiline says that a filter allows line breaks in text.
	multiline bool

	// A malformed expression is only an error outside comments, which are not
	// known yet while lexing. These are the arguments for source.invalid.
	problem, detail string
}

// ValidName reports whether name matches [A-Za-z0-9_.-]+.
func ValidName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return !isAlphanumeric(r) && r != '_' && r != '.' && r != '-'
	})
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// lex splits the text into n placeholders and the n+1 literals around them.
func (s *source) lex(opener, closer string) (literals []string, holes []*placeholder, err error) {
	opener, closer = cmp.Or(opener, defaultOpen), cmp.Or(closer, defaultClose)
	if max(len(opener), len(closer)) > maxDelimiterBytes || strings.ContainsAny(opener+closer, whitespace) {
		return nil, nil, fault.Errorf(fault.Invalid, "a delimiter must be at most %d bytes without white space, such as <%% and %%>", maxDelimiterBytes)
	}
	var literal strings.Builder
	known := map[string]*expression{}
	for rest := s.text; ; {
		start := strings.Index(rest, opener)
		if start < 0 {
			return append(literals, literal.String()+rest), holes, nil
		}
		if opener == defaultOpen && strings.HasSuffix(rest[:start], "$") {
			literal.WriteString(rest[:start-1])
			literal.WriteString(opener)
			rest = rest[start+len(opener):]
			continue
		}
		for strings.HasPrefix(rest[start+1:], opener) { // In "[[[A]]]" the outer brackets are text.
			start++
		}
		if len(holes) == maxPlaceholders {
			return nil, nil, fault.Errorf(fault.Limit, "the template has more than the limit of %d placeholders; split it into several files", maxPlaceholders)
		}
		literals = append(literals, literal.String()+rest[:start])
		literal.Reset()
		rest = rest[start:]

		p := &placeholder{offset: len(s.text) - len(rest), spelling: rest[:placeholderLen(rest, opener, closer)]}
		if known[p.spelling] == nil {
			known[p.spelling] = parseExpression(p.spelling[len(opener):], closer, s.syntax)
		}
		p.expression = known[p.spelling]
		holes = append(holes, p)
		rest = rest[len(p.spelling):]
	}
}

// placeholderLen measures the placeholder that text starts with. One that is
// not closed before the next one or the end of the line is just its opener.
func placeholderLen(text, opener, closer string) int {
	for i := len(opener); i < len(text); i++ {
		if strings.HasPrefix(text[i:], closer) {
			return i + len(closer)
		}
		if text[i] == '\n' || text[i] == '\r' || strings.HasPrefix(text[i:], opener) {
			break
		}
	}
	return len(opener)
}

// parseExpression reads NAME[:-default][|filter]... and the closing delimiter.
func parseExpression(text, closer string, syntax Syntax) *expression {
	const orLiteral = "; to keep such text as it is, double its dollar sign or set other delimiters"
	body, closed := strings.CutSuffix(text, closer)
	if !closed {
		return &expression{problem: "the placeholder is not closed on its line, or holds another one" + orLiteral}
	}
	head, chain, filtered := strings.Cut(body, "|")
	if filtered || strings.IndexAny(head, blanks) == 0 {
		head = strings.Trim(head, blanks)
	}
	e := &expression{}
	e.name, e.fallback, e.hasDefault = strings.Cut(head, ":-")
	e.name = strings.TrimRight(e.name, blanks)
	switch {
	case !ValidName(e.name):
		e.problem = "a placeholder holds NAME, NAME:-default or NAME|filter, where NAME matches [A-Za-z0-9_.-]+" + orLiteral
	case closer == defaultClose && strings.Contains(e.fallback, "{"):
		e.problem = "a default ends at the first closing brace, so it cannot hold braces; set other delimiters"
	case strings.Count(chain, "|") >= maxFilters:
		e.problem = fmt.Sprintf("a placeholder takes at most %d filters", maxFilters)
	case filtered:
		if err := e.parseFilters(chain, syntax); err != nil {
			e.problem, e.detail = "a filter is unknown or misused", err.Error()
		}
	}
	return e
}

func (e *expression) parseFilters(chain string, syntax Syntax) error {
	for call := range strings.SplitSeq(chain, "|") {
		if e.kind != stringKind {
			return fmt.Errorf("%s must come last", e.lastFilter())
		}
		f, err := parseFilter(call, syntax)
		if err != nil {
			return err
		}
		e.filters, e.kind, e.multiline = append(e.filters, f), f.kind, e.multiline || f.multiline
	}
	return nil
}

func (e *expression) lastFilter() string {
	if len(e.filters) == 0 {
		return ""
	}
	return e.filters[len(e.filters)-1].name
}
