package template

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// scalar records n if it holds placeholders that are not raw.
func (w *yamlWalker) scalar(n *yaml.Node, isKey bool) (bool, error) {
	if !strings.Contains(n.Value, w.mark) {
		return false, nil
	}
	s, first, err := w.scalarFor(n.Value, isKey)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(s.holes, func(p *placeholder) bool { return p.kind == raw }) {
		return false, w.rawScalar(s, first)
	}
	nodeStart := w.cursor.Seek(n.Line, n.Column)
	start, ok := skipProperties(w.body, nodeStart, n)
	if !ok {
		return false, w.refuse(s.holes[0], "follows a tag or an anchor that parsers read differently; remove it, or give it a name of letters and a space")
	}
	if err := w.checkTyped(s, n.Style&^yaml.TaggedStyle == 0); err != nil {
		return false, err
	}
	if !tagTakesAny(n.Tag, s) {
		return false, w.refuse(s.holes[0], "follows a tag that not every value fits; remove the tag, and use a filter to give a type")
	}

	at := span{start, w.scalarEnd(n, s, w.spans[first+len(s.holes)-1].end)}
	switch oneLine := !strings.ContainsAny(w.body[at.start:at.end], "\r\n"); {
	case s.holes[0].kind == typed:
		s.style = verbatim
	case n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		w.describeBlock(s, start, w.spans[first].start)
	case n.Style&yaml.DoubleQuotedStyle != 0 && oneLine:
		s.style = doubleQuoted
	case n.Style&yaml.SingleQuotedStyle != 0 && oneLine:
		s.style = singleQuoted
	default:
		s.style = flowing
	}
	w.place(s, first, at)
	rest := w.body[at.end:]
	w.key = variableKey{s, start - nodeStart + len(rest) - len(strings.TrimLeft(rest, blanks))}
	return true, nil
}

// rawScalar records a scalar that the template's author takes charge of.
func (w *yamlWalker) rawScalar(s *scalar, first int) error {
	for i, p := range s.holes {
		if p.kind != raw {
			return w.refuse(p, "shares a scalar with an unescaped value, so it cannot be kept exact; escape both or neither")
		}
		w.placeVerbatim(first + i)
	}
	return nil
}

// tagTakesAny reports whether a parser accepts s under tag whatever its values
// are. An application's own tags are its own business.
func tagTakesAny(tag string, s *scalar) bool {
	last := ""
	if filters := s.holes[0].filters; len(filters) > 0 && len(s.holes) == 1 {
		last = filters[len(filters)-1].name
	}
	switch tag {
	case "!!int", "!!bool":
		return tag == "!!"+last
	case "!!binary":
		return last == "base64" && isBlank(s.meant[0]) && isBlank(s.meant[1])
	}
	return tag == "!!str" || !strings.HasPrefix(tag, "!!")
}

// skipProperties passes the tag, anchor and comments that n starts with. It
// fails on those that parsers disagree about: an anchor that runs into
// punctuation, and the tag "!", after which some read "1" as a number.
func skipProperties(text string, at int, n *yaml.Node) (start int, ok bool) {
	for strings.IndexByte("!&#", text[at]) >= 0 {
		stop := whitespace
		if text[at] == '#' {
			stop = "\r\n"
		}
		length := strings.IndexAny(text[at:], stop)
		if length < 0 || text[at:at+length] == "!" || text[at] == '&' && length != len("&")+len(n.Anchor) {
			return 0, false
		}
		at = len(text) - len(strings.TrimLeft(text[at+length:], whitespace))
	}
	return at, true
}

// scalarEnd returns the end of a scalar, given the end of its last stand-in.
func (w *yamlWalker) scalarEnd(n *yaml.Node, s *scalar, at int) int {
	switch {
	case n.Style&yaml.DoubleQuotedStyle != 0:
		return closingQuote(w.body, at, '"', `\`)
	case n.Style&yaml.SingleQuotedStyle != 0:
		return closingQuote(w.body, at, '\'', "''")
	}
	// Without quotes, spelling and meaning differ only in white space.
	for _, c := range s.meant[len(s.holes)] {
		if !isWhitespace(c) {
			at += strings.IndexByte(w.body[at:], c) + 1
		}
	}
	// Some parsers take a tab on the empty or comment lines that follow only as
	// part of such a scalar, so it has to go if the scalar is respelt.
	next := strings.TrimLeft(w.body[at:], whitespace)
	space := w.body[at : len(w.body)-len(next)]
	if next != "" && next[0] != '#' {
		space = strings.TrimRight(space, blanks)
	}
	tab := strings.LastIndexByte(space, '\t')
	if tab < 0 || !strings.ContainsAny(space[:tab], "\r\n") {
		return at
	}
	if next != "" && !strings.ContainsAny(space[tab:], "\r\n") {
		s.after = "\n"
	}
	return at + tab + 1
}

// closingQuote returns the offset after the next quote that is not in a
// two-byte sequence starting with escape.
func closingQuote(text string, at int, quote byte, escape string) int {
	for ; ; at++ {
		if strings.HasPrefix(text[at:], escape) {
			at++
		} else if text[at] == quote {
			return at + 1
		}
	}
}

// describeBlock completes a block scalar from its text before the first stand-in.
func (w *yamlWalker) describeBlock(s *scalar, start, standIn int) {
	lead := w.body[start:standIn]
	header := firstLine(lead)
	s.after = w.restore(strings.TrimLeft(header[1:], "+-123456789")) // The header's comment.
	if start > 0 && strings.Trim(lastLine(w.body[:start]), " ") == "" {
		s.before = " " // Parsers take a header in its parent's column, but not a quote.
	}
	if lead[0] == '>' {
		s.style = foldedBlock
		return
	}
	s.style, s.lineBreak = literalBlock, "\n"
	if strings.HasPrefix(lead[len(header):], "\r\n") {
		s.lineBreak = "\r\n"
	}
	// The indentation is the part of this line that the parser left out.
	s.lineBreak += strings.TrimSuffix(lastLine(lead), lastLine(string(s.meant[0])))
}

func firstLine(text string) string {
	if end := strings.IndexAny(text, "\r\n"); end >= 0 {
		return text[:end]
	}
	return text
}

func lastLine(text string) string { return text[strings.LastIndexAny(text, "\r\n")+1:] }
