package page

import (
	"errors"
	"fmt"
	"html"
	"regexp"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/explain"
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t *testing.T, sections string) *spec.Spec {
	t.Helper()
	s, err := spec.Parse("s", []byte("version: 1\n"+sections))
	must(t, err)
	return s
}

// planned returns a manifest with no kernels, which is quick.
func planned(t *testing.T, sections string) *kernel.Manifest {
	t.Helper()
	p, err := plan.New(parse(t, sections))
	must(t, err)
	m := &kernel.Manifest{Formats: p.Formats}
	for _, a := range p.Attention {
		m.Attention = append(m.Attention, a.Attention)
	}
	return m
}

func noLLC(*ir.Kernel) ([]byte, error) { return nil, errors.New("no llc is on the PATH") }

func draw(t *testing.T, unit *build.Unit, options Options) string {
	t.Helper()
	var out strings.Builder
	must(t, Write(&out, unit, options))
	if bad := regexp.MustCompile(`ZgotmplZ|%!\w?\(|\bNaN\b|\+Inf|&lt;nil|no value| src=|href="[^#]|url\(|@import`).FindString(out.String()); bad != "" {
		t.Errorf("the page has %q", bad)
	}
	return out.String()
}

func contains(t *testing.T, page string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(page, text) {
			t.Errorf("the page lacks %.100q", text)
		}
	}
}

// Head dim 48 leaves 16 channels over, which values fold.
func everyFormat(t *testing.T) *kernel.Manifest {
	entries := "attention:\n"
	for _, f := range parse(t, "").Formats {
		values := f.Name
		if f.Basis != "" || f.Outliers.Channels > 0 {
			values = "f16"
		}
		entries += fmt.Sprintf("- {head_dim: 48, group: 2, keys: %s, values: %s, page: {tokens: 32, align: 256}}\n", f.Name, values)
	}
	return planned(t, entries)
}

func TestQuadsFillTheirLoadsAndNeverOverlap(t *testing.T) {
	m := everyFormat(t)
	for i := range m.Attention {
		a := &m.Attention[i]
		e := entry{Attention: explain.Attention{HeadDim: a.HeadDim}}
		e.Values = a.Values
		e.addSide("key", m.Format(a.Keys), a.Cold.Keys)
		e.addSide("value", m.Format(a.Values), a.Cold.Values)
		for _, g := range e.Grids {
			taken, perLane := map[int]bool{}, map[int]int{}
			for _, row := range g.Rows {
				for _, q := range row {
					run, start := g.Loads[q.Load], 8*q.Byte+q.Bit
					laneStart := 8*run.Offset + q.Lane*run.Bits
					if perLane[q.Lane]++; start < laneStart || start >= laneStart+run.Bits {
						t.Fatalf("%s, %s: %+v is outside its lane's load", a.Name, g.Title, q)
					}
					for bit := start; bit < min(start+g.QuadBits, laneStart+run.Bits); bit++ {
						if taken[bit] {
							t.Fatalf("%s, %s: two quads have bit %d", a.Name, g.Title, bit)
						}
						taken[bit] = true
					}
				}
			}
			for lane := range ir.WarpLanes {
				if perLane[lane] != len(g.Columns)/2 {
					t.Fatalf("%s, %s: lane %d has %d quads", a.Name, g.Title, lane, perLane[lane])
				}
			}
		}
	}
}

func TestTheGridPointsWhereAppendWrites(t *testing.T) {
	part := &planned(t, "attention: [{head_dim: 80, group: 1, keys: f16, values: f16}]").Attention[0].Exact.Values[0]
	g := newGrid(part, 0, 80)
	for token, row := range g.Rows {
		for column, q := range row {
			if want := plan.Locate(part, kernel.Cell{Token: token, Channel: g.Columns[column]}); q.Byte != want || q.Bit != 0 {
				t.Fatalf("token %d, column %d is at %+v, want byte %d", token, column, q, want)
			}
		}
	}
}

func TestEveryBuiltInFormatIsDrawn(t *testing.T) {
	m := everyFormat(t)
	page := draw(t, &build.Unit{Manifest: *m}, Options{})
	contains(t, page, "key basis, operand 0", "outlier scales and offsets", "Each page has its own 16 entries", "channel 2 across, 3 up", "a model")
	strips := regexp.MustCompile(`This page <small>.*\n.*`).FindAllString(page, -1)
	if len(strips) != len(m.Attention) {
		t.Fatalf("%d pages are drawn, of %d", len(strips), len(m.Attention))
	}
	for i, strip := range strips {
		total := 0
		for _, part := range strings.Split(strip, "flex-grow: ")[1:] {
			var bytes int
			_, err := fmt.Sscanf(part, "%d", &bytes)
			must(t, err)
			total += bytes
		}
		if a := m.Attention[i]; total != a.Cold.Bytes {
			t.Errorf("%s is drawn with %d bytes, and has %d", a.Name, total, a.Cold.Bytes)
		}
	}
}

func TestStagesAreShownAsText(t *testing.T) {
	unit, err := build.Compile(parse(t, "tensor_train: [{in: [4, 4], out: [4, 4]}]"))
	must(t, err)
	page := draw(t, unit, Options{Title: "<b>.yaml", Compile: func(*ir.Kernel) ([]byte, error) { return []byte("</pre> & ret;"), nil }})
	contains(t, page, "<h1>&lt;b&gt;.yaml</h1>", "&lt;/pre&gt; &amp; ret;", "Packed cores", `data-op="mma_bf16"`)
	for _, stage := range []build.Stage{build.IR, build.CUDA, build.LLVM} {
		text, err := build.Print(unit.Kernels[0], stage, nil)
		must(t, err)
		contains(t, html.UnescapeString(page), string(text))
	}
	contains(t, draw(t, unit, Options{Compile: noLLC}), "There is no PTX here: no llc is on the PATH.")
}

func TestADecoderAloneShowsTheKernelAskedFor(t *testing.T) {
	unit, err := build.Compile(parse(t, "decoder: [{weights: int4}]"))
	must(t, err)
	page := draw(t, unit, Options{Only: "sample_runs", Compile: noLLC})
	contains(t, page, "int4 weights", "Limit of bf16 weights", "kernel sample_runs(", fmt.Sprintf("%d of the %d kernels", len(unit.Kernels)-1, len(unit.Kernels)))
	for _, link := range regexp.MustCompile(`href="#([^"]*)"`).FindAllStringSubmatch(page, -1) {
		contains(t, page, `id="`+link[1]+`"`)
	}
}
