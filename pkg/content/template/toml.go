package template

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	// This is the library's parser alone. It gives positions, and leaves the
	// decoder and encoder out of the daemon.
	toml "github.com/pelletier/go-toml/v2/unstable"
)

// maxVariableTables bounds the tables whose keys hold placeholders. A dotted key makes one in a few bytes.
const maxVariableTables = 10_000

// locateTOML finds the keys and values that hold placeholders. Strings are
// quoted anew. What has no quotes gets none, so no value can change its type to a string.
func locateTOML(k *skeleton) error {
	// A hexadecimal number is valid as a key, as a value and inside any string.
	k.mark = fmt.Sprintf("0x%x", rand.Text()[:9])
	k.buildWithFragments()
	indicators := 0
	for _, c := range []string{",", ".", "=", "[", "{"} {
		indicators += strings.Count(k.body, c)
	}
	if indicators > maxEntries {
		return tooMany(maxEntries, "commas, dots, equals signs and opening brackets")
	}

	w := &tomlWalker{skeleton: k, tables: map[tomlKey]int{}, variable: map[int][]variableKey{}}
	w.parser.Reset([]byte(k.body))
	for table := 0; w.parser.NextExpression(); {
		var err error
		if n := w.parser.Expression(); n.Kind == toml.KeyValue {
			err = w.value(n, table)
		} else {
			table, err = w.enter(n, 0)
		}
		if err != nil {
			return err
		}
	}
	if bad, ok := errors.AsType[*toml.ParserError](w.parser.Error()); ok {
		return w.syntaxError(bad)
	}
	w.addKeySets()
	return nil
}

type tomlWalker struct {
	*skeleton
	parser toml.Parser
	// Tables are numbered, the root being 0. A table's keys can be spread over the
	// whole document, so tables has the number that each key leads to.
	tables   map[tomlKey]int
	count    int
	variable map[int][]variableKey
}

type tomlKey struct {
	table int
	// name has its placeholders as the template spells them.
	name     string
	variable bool
}

func (w *tomlWalker) syntaxError(bad *toml.ParserError) error {
	if err := w.firstProblem(); err != nil {
		return err
	}
	at, detail := int(w.parser.Range(bad.Highlight).Offset), bad.Message
	if r, size := utf8.DecodeRuneInString(w.body[at:]); size > 1 { // The parser would name its first byte.
		detail = fmt.Sprintf("unexpected character %#U", r)
	}
	return w.invalid(w.sourceOffset(at), "the template is not valid TOML"+w.reveal(detail)+
		"; a placeholder is a whole value or stands in a key or a string, and anything else needs syntax: text", "")
}

func (w *tomlWalker) newTable() int {
	w.count++
	return w.count
}

// enter follows the dotted key of n from a table, and returns the table that it names.
func (w *tomlWalker) enter(n *toml.Node, table int) (int, error) {
	for parts := n.Key(); parts.Next(); {
		s, bare, err := w.scalar(parts.Node())
		if err != nil {
			return 0, err
		}
		key := tomlKey{table, w.restore(string(parts.Node().Data)), len(s.holes) > 0}
		_, known := w.tables[key]
		if !known || n.Kind == toml.ArrayTable && parts.IsLast() {
			w.tables[key] = w.newTable()
		}
		if key.variable && !s.hasRaw() {
			w.addKey(table, s, bare, known)
		}
		if len(w.variable)+len(w.keySets) > maxVariableTables {
			return 0, tooMany(maxVariableTables, "tables with a placeholder in a key")
		}
		table = w.tables[key]
	}
	return table, nil
}

func (w *tomlWalker) addKey(table int, s scalar, bare, known bool) {
	key := variableKey{scalar: s}
	if bare {
		key.check = checkBareKey
	}
	if !known {
		w.variable[table] = append(w.variable[table], key)
	} else if bare { // It names the same table again, so only its spelling is left to check.
		w.addKeys(nil, []variableKey{key})
	}
}

func checkBareKey(name []byte) error {
	if len(name) == 0 || bytes.ContainsFunc(name, func(r rune) bool { return !isAlphanumeric(r) && r != '_' && r != '-' }) {
		return errors.New("does not fit a key without quotes; put the key in double quotes, or add raw if it is a dotted key")
	}
	return nil
}

func (w *tomlWalker) addKeySets() {
	fixed := map[int][]string{}
	for key := range w.tables {
		if !key.variable && w.variable[key.table] != nil {
			fixed[key.table] = append(fixed[key.table], key.name)
		}
	}
	for _, table := range slices.Sorted(maps.Keys(w.variable)) {
		w.addKeys(fixed[table], w.variable[table])
	}
}

// value places what is in n, which is a value or an entry of the table.
func (w *tomlWalker) value(n *toml.Node, table int) (err error) {
	switch n.Kind {
	case toml.KeyValue:
		if _, err = w.enter(n, table); err == nil {
			err = w.value(n.Value(), table)
		}
	case toml.Array, toml.InlineTable:
		for children, inner := n.Children(), w.newTable(); err == nil && children.Next(); {
			err = w.value(children.Node(), inner)
		}
	default:
		_, _, err = w.scalar(n)
	}
	return err
}

// scalar places the placeholders of a key or a single value, if it has any.
func (w *tomlWalker) scalar(n *toml.Node) (s scalar, bare bool, err error) {
	at := span{int(n.Raw.Offset), int(n.Raw.Offset + n.Raw.Length)}
	spelt, meaning := w.body[at.start:at.end], n.Data
	if !strings.Contains(spelt, w.mark) {
		return s, false, nil
	}
	if strings.Contains(spelt, "\r\n") { // TOML lets parsers differ here, and a value should not depend on an editor.
		meaning = parseTOMLValue(strings.ReplaceAll(spelt, "\r\n", "\n")).Data
	}
	if strings.Count(spelt, w.mark) != bytes.Count(meaning, []byte(w.mark)) {
		return s, false, w.invalid(w.sourceOffset(at.start), "a placeholder in this string is part of an escape; double the backslash before it", "")
	}
	bare, isKey := spelt[0] != '"' && spelt[0] != '\'', n.Kind == toml.Key
	s, err = w.scalarFor(string(meaning), isKey, bare)
	switch {
	case err != nil:
	case s.hasRaw():
		err = w.placeRaw(s)
	case !bare:
		w.quote(s, edit{span: at})
	case isKey, s.whole() && s.holes[0].lastFilter() == "json": // A string from json is valid TOML.
		w.placeAll(s, verbatim)
	case s.whole():
		w.placeAll(s, tomlLiteral)
	default:
		err = w.refuse(s.holes[0], "is part of a value without quotes; put the value in double quotes, or the whole number in the variable")
	}
	return s, bare, err
}

// parseTOMLValue returns an invalid node unless text is exactly one value.
func parseTOMLValue(text string) toml.Node {
	var parser toml.Parser
	parser.Reset([]byte("v=" + text))
	if !parser.NextExpression() || int(parser.Expression().Value().Raw.Length) != len(text) {
		return toml.Node{}
	}
	return *parser.Expression().Value()
}

func toTOMLLiteral(v []byte) (func(*writer), error) {
	const longest = 128 // More than any number needs, and too little for the parser to cost much.
	if len(v) <= longest {
		// The parser checks the spelling, and strconv the range.
		digits := strings.ReplaceAll(string(v), "_", "")
		_, notInteger := strconv.ParseInt(digits, 0, 64)
		_, notFloat := strconv.ParseFloat(digits, 64)
		if kind := parseTOMLValue(string(v)).Kind; kind == toml.Bool || kind == toml.Integer && notInteger == nil || kind == toml.Float && notFloat == nil {
			return unchanged(v)
		}
	}
	return nil, errors.New("has no quotes around it and is not a number or boolean; " +
		"put the placeholder in double quotes for a string, add trim to remove white space, or add raw for an array or a date")
}
