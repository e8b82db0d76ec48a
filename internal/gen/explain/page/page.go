// Package page draws a compiled spec as one HTML page that needs no other file.
package page

import (
	"embed"
	"fmt"
	"html/template"
	"io"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/explain"
	"github.com/kerf/kerf/runtime/kernel"
)

//go:embed *.html page.css page.js
var files embed.FS

var functions = template.FuncMap{
	"commas":  func(n int) string { return humanize.Comma(int64(n)) },
	"percent": percent,
	"last":    func(first, count int) int { return first + count - 1 },
	// Loads take the four shades of page.css in turn.
	"shade": func(load int) int { return load % 4 },
}

func percent(part, whole int) float64 { return 100 * float64(part) / float64(whole) }

// Options says what the page shows.
type Options struct {
	Title string
	// Only picks the kernels whose stages are shown, as in Unit.Only.
	Only string
	// Compile makes PTX. Where it fails, the page has its error in place of the PTX.
	Compile build.Compiler
}

// document is what the templates see.
type document struct {
	Title    string
	Report   *explain.Report
	Entries  []entry
	Decoders []decoder
	Trains   []train
	Model    *speedModel
	Kernels  []listing
	// Omitted counts the kernels whose stages are not shown.
	Omitted int
}

// entry is one shape of KV cache.
type entry struct {
	explain.Attention
	// Page has each tile's regions in turn, and Tile those of one.
	Page, Tile []explain.Region
	// Once is what a page holds after its tiles, and Exact the whole exact page.
	Once, Exact []explain.Region
	// Longest is the larger of the page and the exact page.
	Longest int
	Grids   []grid
	Codes   []code
	Speed   speed
}

// Write draws the unit.
func Write(w io.Writer, unit *build.Unit, options Options) error {
	templates, err := template.New("").Funcs(functions).ParseFS(files, "*")
	if err != nil {
		return err
	}
	m := &unit.Manifest
	d := document{Title: options.Title, Report: explain.New(m)}
	if d.Kernels, d.Omitted, err = listings(unit, options); err != nil {
		return err
	}
	if d.Model, err = fitModel(); err != nil {
		return fmt.Errorf("the recorded times: %w", err)
	}
	for i, summary := range d.Report.Attention {
		e := newEntry(m, &m.Attention[i], summary)
		e.Speed = d.Model.attention(&summary)
		d.Entries = append(d.Entries, e)
	}
	for i, summary := range d.Report.Decoders {
		d.Decoders = append(d.Decoders, d.Model.decoder(m, &m.Decoders[i], summary))
	}
	for i, summary := range d.Report.Trains {
		d.Trains = append(d.Trains, newTrain(&m.Trains[i], summary))
	}
	return templates.ExecuteTemplate(w, "page.html", d)
}

func newEntry(m *kernel.Manifest, a *kernel.Attention, summary explain.Attention) entry {
	e := entry{Attention: summary, Tile: explain.WithPadding(summary.TileLayout, summary.TileBytes)}
	e.Longest = max(e.PageBytes, e.ExactPageBytes)
	e.Exact = explain.WithPadding([]explain.Region{{Bytes: e.ExactPageBytes - e.ExactAlignmentBytes, Holds: "exact keys and values"}}, e.ExactPageBytes)
	e.Once = slices.DeleteFunc(explain.WithPadding(e.PageLayout, e.PageBytes), func(r explain.Region) bool { return r.Holds == explain.Tiles })
	for tile := range a.PageTokens / kernel.TileTokens {
		for _, r := range e.Tile {
			r.Offset += tile * e.TileBytes
			e.Page = append(e.Page, r)
		}
	}
	e.Page = append(e.Page, e.Once...)

	e.addSide("key", m.Format(a.Keys), a.Cold.Keys)
	for i := range a.Cold.Basis {
		e.Grids = append(e.Grids, basisGrid(&a.Cold.Basis[i], i, a.HeadDim))
	}
	e.addSide("value", m.Format(a.Values), a.Cold.Values)
	return e
}

func (e *entry) addSide(side string, f *kernel.Format, parts []kernel.Part) {
	for i, stretch := range f.Parts(e.HeadDim) {
		role := explain.Role(side, f, i)
		e.Grids = append(e.Grids, partGrid(role, f, stretch, &parts[i]))
		if role == "value" && e.Keys == e.Values {
			e.Codes[0].Title = "keys and values"
		} else {
			e.Codes = append(e.Codes, newCode(role, f, stretch.Coding))
		}
	}
}
