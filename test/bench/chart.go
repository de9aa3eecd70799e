package main

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's geometry, in pixels.
const (
	chartWidth = 860
	plotLeft   = 230
	plotRight  = 720
	plotTop    = 34
	lineHeight = 18
)

// chart draws the core rows' times as dots on a logarithmic axis.
func (r *report) chart() (string, error) {
	type dot struct {
		row *row
		who string
	}
	var dots []dot
	low, high := math.Inf(1), math.Inf(-1)
	for _, row := range r.Rows {
		for _, who := range slices.Concat([]string{floor, keymount, byGrant}, r.Peers, []string{kubelet}) {
			if figure := row.Figures[who]; row.charted && figure > 0 {
				dots = append(dots, dot{row, who})
				low, high = min(low, math.Floor(math.Log10(figure))), max(high, math.Floor(math.Log10(figure))+1)
			}
		}
	}
	if len(dots) == 0 {
		return "", errors.New("the chart needs one of the scenarios publish, burst and update")
	}
	x := func(exponent float64) float64 { return plotLeft + (exponent-low)/(high-low)*(plotRight-plotLeft) }

	var plot, grid strings.Builder
	y := plotTop
	for i, d := range dots {
		if i == 0 || d.row != dots[i-1].row {
			y += lineHeight + 8
			fmt.Fprintf(&plot, `<text x="16" y="%d" font-size="13" font-weight="600">%s</text>`+"\n", y, html.EscapeString(d.row.Name))
		}
		y += lineHeight
		figure := d.row.Figures[d.who]
		at, label := x(math.Log10(figure)), seconds.format(figure)
		color := cmp.Or(map[string]string{floor: "#6e7781", keymount: "#0969da", byGrant: "#0969da", kubelet: "#8250df"}[d.who], "#bc4c00")
		fill := color
		if slices.Contains(d.row.RateLimited, d.who) {
			fill, label = "#fff", label+", rate-limited"
		}
		fmt.Fprintf(&plot, `<g fill="%[1]s"><text x="28" y="%[2]d">%[3]s</text>`+
			`<path d="M%[4]d %[5]dH%.1[6]f" stroke="%[1]s" opacity=".3"/><circle cx="%.1[6]f" cy="%[5]d" r="4.5" fill="%[7]s" stroke="%[1]s" stroke-width="1.5"/>`+
			`<text x="%.1[8]f" y="%[2]d">%[9]s</text></g>`+"\n", color, y, html.EscapeString(d.who), plotLeft, y-4, at, fill, at+10, label)
	}
	for exponent := low; exponent <= high; exponent++ {
		fmt.Fprintf(&grid, `<path d="M%.1[1]f %[2]dV%[3]d" stroke="#e6e9ed"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle" fill="#57606a">%[5]s</text>`+"\n",
			x(exponent), plotTop, y+10, plotTop-8, seconds.format(math.Pow(10, exponent)))
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="12" fill="#1f2328">
<title>Times of Keymount, other drivers and the floor, on a logarithmic axis</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="%[3]d" fill="#57606a">Time, log scale; less is better</text>
%[4]s%[5]s<text x="16" y="%[6]d" font-size="11" fill="#57606a">%[7]s</text>
</svg>
`, chartWidth, y+48, plotTop-8, grid.String(), plot.String(), y+34, html.EscapeString(r.Machine)), nil
}
