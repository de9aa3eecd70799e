package template

import (
	"strings"

	"github.com/keymount/keymount/pkg/fault"
)

// The YAML library can be neither metered nor interrupted, so what makes it
// costly is bounded before it runs.
const (
	// Each entry that an indicator can start takes some hundreds of bytes.
	maxYAMLIndicators = 100_000
	// The prefix in a %TAG directive is copied into every tag that uses it.
	maxTagDirectiveBytes = 128
	// Comments are searched again for each level of nesting that ends after them.
	maxCommentsTimesDepth = 20_000_000
)

func checkYAMLCost(text string) error {
	indicators, comments, depth, directives := 0, 0, 0, 0
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\r' || r == '\n' }) {
		indicators += countIndicators(line)
		depth = max(depth, len(line)-len(strings.TrimLeft(line, " -?:")))
		if strings.Contains(line, "#") {
			comments++
		}
		if strings.HasPrefix(line, "%TAG") {
			directives += len(line)
		}
	}
	const exceeds, fix = "the template has more than the limit of %d ", "; simplify it, or set syntax to text"
	switch {
	case indicators+comments > maxYAMLIndicators:
		return fault.Errorf(fault.Limit, exceeds+"YAML comments and indicators, such as commas and colons"+fix, maxYAMLIndicators)
	case directives > maxTagDirectiveBytes:
		return fault.Errorf(fault.Limit, exceeds+"bytes of YAML tag directives"+fix, maxTagDirectiveBytes)
	case comments > 0 && depth > maxCommentsTimesDepth/comments:
		return fault.Errorf(fault.Limit, exceeds+"YAML comments at its depth of indentation"+fix, maxCommentsTimesDepth/depth)
	}
	return nil
}

func countIndicators(line string) int {
	n := 0
	for i := range len(line) {
		switch line[i] {
		case ',', '[', '{':
			n++
		case ':', '-', '?':
			if i+1 == len(line) || isWhitespace(line[i+1]) {
				n++
			}
		}
	}
	return n
}
