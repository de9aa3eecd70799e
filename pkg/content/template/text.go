package template

import "strings"

// locateText keeps values from adding lines to the text that shares their line.
func locateText(k *skeleton) error {
	k.build(nil)
	var last int
	for first := 0; first < len(k.holes); first = last + 1 {
		hasText := !isBlank(lastLine(k.literals[first]))
		for last = first; last+1 < len(k.holes) && !strings.ContainsAny(k.literals[last+1], "\r\n"); last++ {
			hasText = hasText || !isBlank(k.literals[last+1])
		}
		textFollows := !isBlank(firstLine(k.literals[last+1]))
		for i := first; i <= last; i++ {
			switch {
			case k.holes[i].multiline || !hasText && !textFollows:
				k.place(i, verbatim)
			case i == last && !textFollows:
				k.place(i, endOfLine)
			default:
				k.place(i, inLine)
			}
		}
	}
	return k.firstProblem()
}

func firstLine(text string) string {
	if end := strings.IndexAny(text, "\r\n"); end >= 0 {
		return text[:end]
	}
	return text
}

func lastLine(text string) string { return text[strings.LastIndexAny(text, "\r\n")+1:] }

func isBlank(text string) bool { return strings.TrimLeft(text, whitespace) == "" }

func isWhitespace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
