package spec

import (
	"slices"

	"github.com/kerf/kerf/internal/yamlfile"
)

// Schemes names those of kernel.Scheme.
var Schemes = []string{"w8a8-int8", "w8a8-fp8", "fp8-block"}

func (r *reader) readDecoders(section *yamlfile.Node) {
	for _, entry := range r.Entries(section, "decoder") {
		o := r.object(entry, "a decoder entry", yamlfile.Keys[DecoderEntry]()...)
		if n := o.Values["weights"]; n != nil && slices.Contains(Schemes, n.Text) {
			r.spec.Schemes = appendOnce(r.spec.Schemes, n.Text)
			continue
		}
		d := Decoder{Weights: r.format(o, "weights")}
		o.misfit("weights", weightsMisfit(d.Weights))
		r.spec.Decoders = appendOnce(r.spec.Decoders, d)
	}
}
