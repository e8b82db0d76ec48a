package spec

import (
	"fmt"

	"github.com/kerf/kerf/internal/textfile"
	shipped "github.com/kerf/kerf/spec"
)

// Version is the version of the schema.
const Version = 1

// MaxBytes is the size of the largest spec file.
const MaxBytes = 64 << 10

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
	problems
	spec    Spec
	formats map[string]*definition // by identifier
	pairs   map[string]string      // each KEYS/VALUES in use, by identifier
}

func read(sources ...source) (*Spec, error) {
	r := &reader{formats: map[string]*definition{}, pairs: map[string]string{}}
	r.readFormats(r.sections(source{"spec/formats.yaml", shipped.Formats})["formats"], true)

	files := make([]map[string]*node, len(sources))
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
		}
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return &r.spec, nil
}

// sections returns a file's top-level values, or nil if they cannot be read.
func (r *reader) sections(src source) map[string]*node {
	root := parseYAML(src, &r.problems)
	if root == nil {
		return nil
	}
	if root.kind != mappingKind {
		r.add(root.at, "a spec must be a mapping, not "+root.describe(), "start with `version: 1`, then list entries under `attention:`")
		return nil
	}
	// The other keys mean nothing under a version that is not ours.
	if f := root.field("version"); f != nil {
		if v, ok := f.value.number(); !ok || v != Version {
			r.add(f.value.at, fmt.Sprintf("version is %s, and this kerfc reads version %d", f.value.describe(), Version),
				"write `version: 1`, or upgrade Kerf")
			return nil
		}
	}
	if f := root.field("tensor_train"); f != nil {
		r.add(f.at, "tensor_train is not supported", "remove the section")
		root = root.without("tensor_train")
	}
	o := r.object(root, "a spec", "version", "formats", "attention", "decoder")
	o.require("version", "start the file with `version: 1`")
	return o.values
}
