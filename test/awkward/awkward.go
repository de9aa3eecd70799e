// Package awkward makes values that break careless quoting.
package awkward

import (
	"math/rand/v2"
	"strings"
)

// Values returns text that means something in one format or another,
// and then n seeded mixtures of it.
func Values(n int) []string {
	atoms := []string{
		"", "a", "word", " ", "  ", "\t", "\n", "\n\n", "\r", "\r\n", "two\nlines", "end\n", "a\n  b\n\nc", "a\n\tb",
		"a: b #c", ">x", `\C`, "0123", "null", "${P}", "${", "$${", "$x", "$(x)", "`x`", "12345", "1.10", "1e3", "0x1F", "1:30",
		"no", "on", "true", "~", "2001-01-01", "<<", "=", "'", "''", `"`, `\`, `\\`, `\n`, `\u0041`, "#", " #", "!", "!!int",
		"&a", "*a", "*", "%", "%41", "+", "@", "/", "?", "? ", "- ", ": ", ":", ",", "[", "]", "{", "}", "|", "---", "\n---\n", "\n...\n",
		"<", "&amp;", "]]>", "\x00", "\x01", "\x1b", "\f", "\x7f", "\u0085", "\u00a0", "\u2028", "\u2029", "\ufeff", "\ufffd", "\uffff",
		`"""`, "'''", "it's", "$", `pa\ss\tword-é`, "x\nserver.port=1", `a2U\c`, "é", "日本語", "😀",
	}
	random := rand.New(rand.NewPCG(1, 2))
	values := atoms
	for range n {
		values = append(values, Mix(random, atoms, 2+random.IntN(4)))
	}
	return values
}

// Mix joins n random picks of the pieces.
func Mix(random *rand.Rand, pieces []string, n int) string {
	var b strings.Builder
	for range n {
		b.WriteString(pieces[random.IntN(len(pieces))])
	}
	return b.String()
}

// PropertiesTemplates has the placeholder ${A} in every position of a properties file.
func PropertiesTemplates() []string {
	return []string{
		"p=${A}\nserver.port=80\n", "p:${A}", "p ${A}\n", "\tp \f= \t${A} \n", "p==${A}\n",
		"p=x${A}${A} y\\\\${A}\\u00e9\\t\n",
		"p=\\\n    ${A}\nq=1\n", "p=a,\\\n  ${A},\\\n  #${A}\\\n\nq=${A}\n",
		"${A}=1\nother=2\n", "k.${A}.x : ${A}\n", "k\\ \\=${A} v\n",
		"# ${A}\n! ${A} \\\np=${A}\n",
	}
}
