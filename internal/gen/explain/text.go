package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// String returns the report as a person reads it.
func (r *Report) String() string {
	var blocks []string
	for i := range r.Attention {
		blocks = append(blocks, r.Attention[i].text())
	}
	for _, d := range r.Decoders {
		blocks = append(blocks, fmt.Sprintf("decoder: %s weights\n%s", d.Weights, launchTable(d.Kernels)))
	}
	return strings.Join(blocks, "\n")
}

func (a *Attention) text() string {
	var regions []string
	for _, r := range a.TileLayout {
		regions = append(regions, fmt.Sprintf("%d-%d %s", r.Offset, r.Offset+r.Bytes-1, r.Holds))
	}
	return fmt.Sprintf("attention %s: head dim %d, group %d\n", a.Name, a.HeadDim, a.Group) + table(
		fmt.Sprintf("page\t%d tokens in %d bytes (%d of padding), aligned to %d", a.PageTokens, a.PageBytes, a.PaddingBytes, a.Align),
		fmt.Sprintf("size\t%.4g bits per value; an exact page takes %d bytes", a.BitsPerValue, a.ExactPageBytes),
		"tile\t"+strings.Join(regions, ", "),
		fmt.Sprintf("keys\t%s: squared error %#.3g, slope %.3f", a.Keys, a.KeyMSE, a.KeySlope),
		fmt.Sprintf("values\t%s: squared error %#.3g, slope %.3f", a.Values, a.ValueMSE, a.ValueSlope),
	) + launchTable(a.Kernels)
}

func launchTable(launches []Launch) string {
	rows := []string{"kernel\tthreads\tshared bytes\tconstants"}
	for _, l := range launches {
		var constants []string
		for _, name := range slices.Sorted(maps.Keys(l.Constants)) {
			constants = append(constants, fmt.Sprintf("%s=%d", name, l.Constants[name]))
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%s", l.Name, l.Threads, l.SharedBytes, strings.Join(constants, " ")))
	}
	return table(rows...)
}

// table indents the rows and lines up their tab-separated cells.
func table(rows ...string) string {
	var aligned, out strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, strings.Join(rows, "\n")) // A strings.Builder cannot fail.
	_ = w.Flush()
	for line := range strings.Lines(aligned.String()) {
		out.WriteString("  " + strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}
