package tuning

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/internal/textfile"
	"github.com/kerf/kerf/internal/yamlfile"
	"github.com/kerf/kerf/runtime/kernel"
	shipped "github.com/kerf/kerf/spec"
)

const (
	maxBytes = 128 << 10
	// A multiprocessor's four schedulers get as many warps each. With fewer than two, registers would lie idle.
	warpStep, minWarps, maxWarps = 4, 8, 32
)

var schema = yamlfile.Schema{
	Noun: "tuning file", Start: "write one with `kerfc tune SPEC -o FILE`", Shorten: "give each spec a tuning file of its own",
	MaxScalar: 256, MaxItems: 512, MaxKeys: 8192,
}

// Shipped returns the choices that are embedded in kerfc. They must not be changed.
var Shipped = sync.OnceValues(func() (*File, error) { return parse("spec/tuning.yaml", shipped.Tuning) })

// Load reads and checks a tuning file.
func Load(path string) (*File, error) {
	text, err := textfile.Read(path, maxBytes)
	if err != nil {
		return nil, err
	}
	return parse(path, string(text))
}

// reader builds a File and collects every problem on the way.
type reader struct {
	yamlfile.Problems
	file File
}

func parse(name, text string) (*File, error) {
	r := &reader{}
	if root := schema.Parse(name, text, &r.Problems); root != nil && r.recognise(root) {
		r.readRoot(root)
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	return &r.file, nil
}

// recognise refuses, with one problem, a file whose keys would all be misread.
func (r *reader) recognise(root *yamlfile.Node) bool {
	if r.OtherVersion(root, Version, "run `kerfc tune` again, or upgrade Kerf") {
		return false
	}
	if root.Get("device") == nil && (root.Get("formats") != nil || isSpecSection(root.Get("attention"), "decode_warps") || isSpecSection(root.Get("decoder"), "tiles")) {
		r.Add(root.At, "this is a spec, not a tuning file", schema.Start)
		return false
	}
	return true
}

func isSpecSection(section *yamlfile.Node, choice string) bool {
	return section != nil && len(section.Items) > 0 &&
		!slices.ContainsFunc(section.Items, func(entry *yamlfile.Node) bool { return entry.Get(choice) != nil })
}

func (r *reader) readRoot(root *yamlfile.Node) {
	o := r.Object(root, "a tuning file", "version", "device", "decoder", "attention")
	o.Require("version", "start the file with `version: 1`")
	if o.Values["device"] != nil {
		r.file.Device = text(o, "device", "name the GPU")
	}
	for _, entry := range r.Entries(o.Values["decoder"], "decoder") {
		r.readDecoder(entry)
	}
	for _, entry := range r.Entries(o.Values["attention"], "attention") {
		r.readAttention(entry)
	}
}

// claim notes where an entry is, and refuses a second for the same key.
func (r *reader) claim(key any, at yamlfile.Position, what string) {
	if first, taken := r.file.places[key]; taken {
		r.Add(at, fmt.Sprintf("the entry at %s is for %s too", first, what), "keep one of the two")
		return
	}
	r.file.places = with(r.file.places, key, at)
}

// readWeights takes a decoder entry's scheme, or else its width.
func readWeights(o *yamlfile.Object) (w dense.Weights, ok bool) {
	switch {
	case o.Values["scheme"] == nil:
		o.Require("weight_bits", "add the width of a weight, such as `weight_bits: 16`, or a scheme")
		bits := int(o.Whole("weight_bits", 0, "use 16, 8 or 4", func(v int64) bool { return v == 16 || v == 8 || v == 4 }))
		return dense.Plain(bits), bits != 0
	case o.Values["weight_bits"] != nil:
		o.Refuse("weight_bits", "remove it, since the entry has a scheme")
		return w, false
	}
	scheme := o.Choice("scheme", "", spec.Schemes...)
	return dense.Scaled(kernel.Scheme(scheme)), scheme != ""
}

func (r *reader) readDecoder(entry *yamlfile.Node) {
	o := r.Object(entry, "a decoder entry", "weight_bits", "scheme", "tiles")
	w, known := readWeights(o)
	o.Require("tiles", "add a list of tiles, or remove the entry")
	bits, list := w.SlabBits(), o.Values["tiles"]
	if !known || list == nil {
		return
	}
	r.claim(w, entry.At, w.String())
	var tiles []dense.Tile
	for _, item := range r.Entries(list, "tiles") {
		switch t, ok := r.readTile(item, bits); {
		case !ok:
		case slices.ContainsFunc(tiles, t.SamePlace):
			r.Add(item.At, fmt.Sprintf("an earlier tile serves up to %d rows too", t.Height()), "keep one of each height, and at most one warpgroup or piped tile beside it")
		default:
			tiles = append(tiles, t)
		}
	}
	intact := len(tiles) == len(list.Items) && (list.Kind == yamlfile.List || list.Kind == yamlfile.Empty)
	if intact && !dense.ServeAllRows(tiles, bits) {
		r.Add(list.At, "these tiles cannot serve every row count on every GPU", "add a staged tile that is higher than every stream or piped tile, and fits in 163 KiB of shared memory")
	}
	r.file.SetTiles(w, tiles)
}

func (r *reader) readTile(item *yamlfile.Node, bits int) (t dense.Tile, ok bool) {
	o := r.Object(item, "a tile", "method", "rows", "outputs", "warps", "stages")
	o.Require("method", "add stream, staged, warpgroup or piped")
	t = dense.Tile{
		Method: dense.Method(o.Choice("method", "", string(dense.Stream), string(dense.Staged), string(dense.Warpgroup), string(dense.Piped))),
		Rows:   count(o, "rows"), Outputs: count(o, "outputs"), Warps: count(o, "warps"), Stages: count(o, "stages"),
	}
	if t.Method == "" || min(t.Rows, t.Outputs, t.Warps, t.Stages) == 0 {
		return t, false
	}
	if err := t.Check(bits); err != nil {
		r.Add(item.At, fmt.Sprintf("this tile cannot be built: %v", err), "change it, or remove it")
		return t, false
	}
	return t, true
}

func (r *reader) readAttention(entry *yamlfile.Node) {
	o := r.Object(entry, "an attention entry", "head_dim", "group", "keys", "values", "page_tokens", "decode_warps")
	cache := Cache{
		HeadDim: count(o, "head_dim"), Group: count(o, "group"), PageTokens: count(o, "page_tokens"),
		Keys: text(o, "keys", "name a format"), Values: text(o, "values", "name a format"),
	}
	o.Require("decode_warps", "add it, or remove the entry")
	warps := o.Whole("decode_warps", 0, fmt.Sprintf("use a multiple of %d from %d to %d", warpStep, minWarps, maxWarps),
		func(v int64) bool { return v >= minWarps && v <= maxWarps && v%warpStep == 0 })
	if cache.Keys != "" && cache.Values != "" && min(cache.HeadDim, cache.Group, cache.PageTokens) > 0 {
		r.claim(cache, entry.At, cache.String())
		r.file.SetWarps(cache, int(warps))
	}
}

// count reads a required positive number, or returns zero after adding a problem.
func count(o *yamlfile.Object, key string) int {
	const remedy = "give a positive whole number"
	o.Require(key, remedy)
	return int(o.Whole(key, 0, remedy, func(v int64) bool { return v > 0 && v <= math.MaxInt32 }))
}

// text reads a required name, or returns "" after adding a problem.
func text(o *yamlfile.Object, key, remedy string) string {
	o.Require(key, remedy)
	n := o.Values[key]
	if n == nil {
		return ""
	}
	if n.Text == "" {
		o.Refuse(key, remedy)
	}
	return n.Text
}
