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
	for i := range r.Trains {
		blocks = append(blocks, r.Trains[i].text())
	}
	for _, d := range r.Decoders {
		blocks = append(blocks, fmt.Sprintf("decoder: %s weights\n%s", d.Weights, launchTable(d.Kernels)))
	}
	family := func(title string, kernels []Launch) {
		if len(kernels) > 0 {
			blocks = append(blocks, title+"\n"+launchTable(kernels))
		}
	}
	family("block tables", r.Paged)
	family("sampler", r.Sampler)
	family("adapters and plain trains", r.Pairs)
	family("experts", r.Experts)
	return strings.Join(blocks, "\n")
}

func (a *Attention) text() string {
	rows := []string{
		fmt.Sprintf("page\t%d tokens in %d bytes, aligned to %d", a.PageTokens, a.PageBytes, a.Align),
		fmt.Sprintf("waste\t%d bytes (%.1f%%): %d within the layout, %d for alignment",
			a.PaddingBytes, 100*float64(a.PaddingBytes)/float64(a.PageBytes), a.PaddingBytes-a.AlignmentBytes, a.AlignmentBytes),
		fmt.Sprintf("size\t%.4g bits per value; an exact page takes %d bytes, %d of them for alignment",
			a.BitsPerValue, a.ExactPageBytes, a.ExactAlignmentBytes),
		"layout\t" + regionList(a.PageLayout, a.PageBytes),
		"tile\t" + regionList(a.TileLayout, a.TileBytes),
		fmt.Sprintf("keys\t%s: squared error %#.3g, slope %.3f", a.Keys, a.KeyMSE, a.KeySlope),
		fmt.Sprintf("values\t%s: squared error %#.3g, slope %.3f", a.Values, a.ValueMSE, a.ValueSlope),
	}
	if a.KeysNeedStructure {
		rows = append(rows, "note\tGaussian keys have no strong directions for "+a.Keys+" to use; `kerf eval` measures it on a model")
	}
	return a.heading() + table(rows...) + launchTable(a.Kernels)
}

func (a *Attention) heading() string {
	text := fmt.Sprintf("attention %s: head dim %d, group %d", a.Name, a.HeadDim, a.Group)
	if a.Window != 0 {
		text += fmt.Sprintf(", window %d", a.Window)
	}
	if a.SoftCap != 0 {
		text += fmt.Sprintf(", soft cap %g", a.SoftCap)
	}
	if a.ScoreScale != 0 {
		text += fmt.Sprintf(", scale %g", a.ScoreScale)
	}
	return text + "\n"
}

func regionList(list []Region, size int) string {
	var names []string
	for _, r := range WithPadding(list, size) {
		names = append(names, fmt.Sprintf("%d-%d %s", r.Offset, r.Offset+r.Bytes-1, r.Holds))
	}
	return strings.Join(names, ", ")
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
