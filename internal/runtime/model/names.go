package model

import (
	"cmp"
	"fmt"
	"strings"
)

// How the names of a decoder's tensors begin. Kerf's own names for them begin with the first.
const (
	plainPrefix           = "model."
	multimodalPrefix      = "model.language_model."
	olderMultimodalPrefix = "language_model.model."
)

var prefixes = []string{plainPrefix, multimodalPrefix, olderMultimodalPrefix}

const (
	embeddingTensor = "model.embed_tokens.weight"
	normTensor      = "model.norm.weight"
	headTensor      = "lm_head.weight"

	layerEmbeddingTensor = "model.embed_tokens_per_layer.weight"
)

// naming is where a family's checkpoints differ from the usual. Names are within a layer, and empty ones are the usual.
type naming struct {
	// prefix is the one that transformers saves. All are read.
	prefix string
	// gainOffset is added to the stored weights of every norm.
	gainOffset                  float32
	router, routerBias, experts string
	// expertMatrices names the gate, up and down projections of an expert.
	expertMatrices [3]string
	// ownMLP is the MLP beside a layer's experts.
	ownMLP string
	// aliases has a part of a name, and what a checkpoint may have in its place.
	aliases [2]string
}

func (s *Shape) naming() naming {
	n := architectures[s.Architecture].names
	n.prefix = cmp.Or(n.prefix, plainPrefix)
	n.router, n.routerBias = cmp.Or(n.router, "mlp.gate.weight"), cmp.Or(n.routerBias, "mlp.gate.e_score_correction_bias")
	n.experts, n.ownMLP = cmp.Or(n.experts, "mlp.experts"), cmp.Or(n.ownMLP, "mlp.shared_experts")
	n.expertMatrices = cmp.Or(n.expertMatrices, [3]string{Gate.String(), Up.String(), Down.String()})
	return n
}

func layerPath(layer int) string { return fmt.Sprintf("model.layers.%d.", layer) }

// Path returns how the names of a module's tensors begin, under the prefix "model.".
func (s *Shape) Path(layer int, m Module) string {
	switch {
	case m < Gate:
		return layerPath(layer) + "self_attn." + m.String()
	case s.Block(layer).Routed:
		return layerPath(layer) + s.naming().ownMLP + "." + m.String()
	}
	return layerPath(layer) + "mlp." + m.String()
}

// HasEncoders reports whether the checkpoint also has encoders of images or sound, which Kerf skips.
func (s *Shape) HasEncoders() bool { return architectures[s.Architecture].nested }

// ModuleName returns the name that transformers gives the module at a path.
func (s *Shape) ModuleName(path string) string {
	if s.HasEncoders() {
		return withPrefix(path, multimodalPrefix)
	}
	return path
}

// withPrefix returns a checkpoint's name for one of Kerf's.
func withPrefix(name, prefix string) string {
	if rest, found := strings.CutPrefix(name, plainPrefix); found {
		return prefix + rest
	}
	if prefix == olderMultimodalPrefix {
		return "language_model." + name
	}
	return name
}

// PlainName returns the name that a decoder's tensor or module has in a model without encoders.
func PlainName(name string) string {
	for _, prefix := range []string{"model.language_model.model.", multimodalPrefix, olderMultimodalPrefix} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			return plainPrefix + rest
		}
	}
	if strings.HasPrefix(name, "language_model.lm_head") {
		return strings.TrimPrefix(name, "language_model.")
	}
	return name
}
