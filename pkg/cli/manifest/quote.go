package manifest

import (
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

var bareWord = regexp.MustCompile(`^(\.?[A-Za-z_])[A-Za-z0-9_./-]*$`)

// Quote writes a string as a YAML scalar on one line that every reader takes for
// that string, in block or flow style.
func Quote(s string) string {
	if bareWord.MatchString(s) && Scalar(&yaml.Node{Kind: yaml.ScalarNode, Value: s}) == s {
		return s
	}
	return strconv.Quote(s) // YAML has all of Go's escapes.
}
