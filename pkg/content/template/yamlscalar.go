package template

import (
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxYAMLKeyBytes is how far a YAML parser looks for the colon after a key.
const maxYAMLKeyBytes = 1024

// scalar places the placeholders of n, and reports whether it has any that are not raw.
func (w *yamlWalker) scalar(n *yaml.Node, isKey bool) (bool, error) {
	if !strings.Contains(n.Value, w.mark) {
		return false, nil
	}
	s, err := w.scalarFor(n.Value, isKey, n.Style&^yaml.TaggedStyle == 0)
	if err != nil {
		return false, err
	}
	if s.hasRaw() {
		return false, w.placeRaw(s)
	}
	nodeStart := w.cursor.Seek(n.Line, n.Column)
	start, ok := skipProperties(w.body, nodeStart, n)
	if !ok {
		return false, w.refuse(s.holes[0], "follows a tag or an anchor that parsers read differently; remove it, or give it a name of letters and a space")
	}
	if !tagTakesAny(n.Tag, s) {
		return false, w.refuse(s.holes[0], "follows a tag that not every value fits; remove the tag, and use a filter to give a type")
	}

	at := w.extent(n, s, start)
	if s.holes[0].kind == typed {
		w.place(s.first, verbatim)
		w.edits[s.first] = at
	} else {
		w.quote(s, at)
	}
	rest := w.body[at.end:]
	w.key = yamlKey(s, start-nodeStart+len(rest)-len(strings.TrimLeft(rest, blanks)))
	return true, nil
}

// yamlKey is s as a key. overhead is the length of the tag, anchor and blanks around it.
func yamlKey(s scalar, overhead int) variableKey {
	return variableKey{s, func(name []byte) error {
		spelt := writer{size: overhead + len(`""`)}
		if spelt.quotedContent(name); spelt.size > maxYAMLKeyBytes {
			return errors.New("makes this key longer than the 1024 bytes that YAML allows; use it as a value instead")
		}
		return nil
	}}
}

// tagTakesAny reports whether a parser accepts s under tag whatever its values
// are. An application's own tags are its own business.
func tagTakesAny(tag string, s scalar) bool {
	last := ""
	if len(s.holes) == 1 {
		last = s.holes[0].lastFilter()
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

// extent returns all that has to go when a scalar is respelt, and what has to stay.
func (w *yamlWalker) extent(n *yaml.Node, s scalar, start int) edit {
	at := edit{span: span{start, w.spans[s.first+len(s.holes)-1].end}}
	switch {
	case n.Style&yaml.DoubleQuotedStyle != 0:
		at.end = closingQuote(w.body, at.end, '"', `\`)
		return at
	case n.Style&yaml.SingleQuotedStyle != 0:
		at.end = closingQuote(w.body, at.end, '\'', "''")
		return at
	}
	// Without quotes, spelling and meaning differ only in white space.
	for _, c := range []byte(s.meant[len(s.holes)]) {
		if !isWhitespace(c) {
			at.end += strings.IndexByte(w.body[at.end:], c) + 1
		}
	}
	if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		at.after = w.restore(strings.TrimLeft(firstLine(w.body[start+1:]), "+-123456789")) // The header's comment.
		if start > 0 && strings.Trim(lastLine(w.body[:start]), " ") == "" {
			at.before = " " // Parsers take a header in its parent's column, but not a quote.
		}
	}
	// Some parsers take a tab on the empty or comment lines that follow only as
	// part of such a scalar, so it has to go too.
	next := strings.TrimLeft(w.body[at.end:], whitespace)
	space := w.body[at.end : len(w.body)-len(next)]
	if next != "" && next[0] != '#' {
		space = strings.TrimRight(space, blanks)
	}
	if tab := strings.LastIndexByte(space, '\t'); tab >= 0 && strings.ContainsAny(space[:tab], "\r\n") {
		at.end += tab + 1
		if next != "" && !strings.ContainsAny(space[tab:], "\r\n") {
			at.after += "\n"
		}
	}
	return at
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
