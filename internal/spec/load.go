package spec

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/textfile"
	"github.com/kerf/kerf/internal/yamlfile"
	shipped "github.com/kerf/kerf/spec"
)

// Version is the version of the schema.
const Version = 1

// MaxBytes is the size of the largest spec file.
const MaxBytes = 64 << 10

var schema = yamlfile.Schema{
	Noun: "spec", Start: "start with `version: 1`, then list entries under `attention:`", Shorten: "split the spec into several files",
	MaxScalar: 128, MaxItems: 256, MaxKeys: 4096,
}

// planKeys are found in plan files, and nowhere in a spec.
var planKeys = []string{"tiers", "overrides", "calibration", "select", "evict"}

// source is a spec file's text, in UTF-8.
type source struct {
	name, text string
}

// Parse checks one spec. Messages call it name.
func Parse(name string, src []byte) (*Spec, error) {
	if len(src) > MaxBytes {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d KiB", name, MaxBytes>>10)
	}
	text, err := textfile.Decode(src)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return read(source{name, string(text)})
}

// Load checks the files and merges them. Each may use the formats of the others.
func Load(paths ...string) (*Spec, error) {
	sources := make([]source, len(paths))
	for i, path := range paths {
		text, err := textfile.Read(path, MaxBytes)
		if err != nil {
			return nil, err
		}
		sources[i] = source{path, string(text)}
	}
	return read(sources...)
}

// Shipped returns the spec of the kernels that are embedded in kerf.
func Shipped() (*Spec, error) {
	return read(source{"spec/kernels.yaml", shipped.Kernels})
}

// reader builds a Spec and collects every problem on the way.
type reader struct {
	yamlfile.Problems
	spec    Spec
	formats map[string]*definition // by identifier
	pairs   map[string]string      // each KEYS/VALUES in use, by identifier
}

func read(sources ...source) (*Spec, error) {
	r := &reader{formats: map[string]*definition{}, pairs: map[string]string{}}
	r.readFormats(r.sections(source{"spec/formats.yaml", shipped.Formats})["formats"], true)

	files := make([]map[string]*yamlfile.Node, len(sources))
	unreadable := false
	for i, src := range sources {
		files[i] = r.sections(src)
		unreadable = unreadable || files[i] == nil
		r.readFormats(files[i]["formats"], false)
	}
	// An unreadable file may define the formats that the others name.
	if !unreadable {
		for _, file := range files {
			r.readAttention(file["attention"])
			r.readDecoders(file["decoder"])
			r.readTrains(file["tensor_train"])
		}
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	return &r.spec, nil
}

// sections returns a file's top-level values, or nil if they cannot be read.
func (r *reader) sections(src source) map[string]*yamlfile.Node {
	root := schema.Parse(src.name, src.text, &r.Problems)
	if root == nil {
		return nil
	}
	if root.Kind != yamlfile.Mapping {
		r.Add(root.At, "a spec must be a mapping, not "+root.Describe(), schema.Start)
		return nil
	}
	if r.OtherVersion(root, Version, "write `version: 1`, or upgrade Kerf") {
		return nil
	}
	if slices.ContainsFunc(planKeys, func(key string) bool { return root.Get(key) != nil }) {
		r.Add(root.At, "this is a plan, not a spec", "`kerfc spec MODEL --kv PLAN` prints the spec that it needs")
		return nil
	}
	o := r.object(root, "a spec", yamlfile.Keys[File]()...)
	o.Require("version", "start the file with `version: 1`")
	return o.Values
}

func appendOnce[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
