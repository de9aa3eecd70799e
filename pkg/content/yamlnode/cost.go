package yamlnode

import (
	"strings"

	"github.com/keymount/keymount/pkg/fault"
)

// The YAML library can be neither metered nor interrupted, so what makes it
// costly is bounded before it runs.
const (
	// Each entry that an indicator can start takes some hundreds of bytes.
	maxIndicators = 100_000
	// The prefix in a %TAG directive is copied into every tag that uses it.
	maxTagDirectiveBytes = 128
	// Comments are searched again for each level of nesting that ends after them.
	maxCommentsTimesDepth = 20_000_000
)

// CheckCost refuses a text that would be too costly to parse. The caller adds the fix to its error.
func CheckCost(text string) error {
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
	const exceeds = "it has more than the limit of %d "
	switch {
	case indicators+comments > maxIndicators:
		return fault.Errorf(fault.Limit, exceeds+"YAML comments and indicators, such as commas and colons", maxIndicators)
	case directives > maxTagDirectiveBytes:
		return fault.Errorf(fault.Limit, exceeds+"bytes of YAML tag directives", maxTagDirectiveBytes)
	case comments > 0 && depth > maxCommentsTimesDepth/comments:
		return fault.Errorf(fault.Limit, exceeds+"YAML comments at its depth of indentation", maxCommentsTimesDepth/depth)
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
			if i+1 == len(line) || line[i+1] == ' ' || line[i+1] == '\t' {
				n++
			}
		}
	}
	return n
}
