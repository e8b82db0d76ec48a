package spec

import (
	"fmt"

	"github.com/kerf/kerf/internal/yamlfile"
)

const (
	blockChannels = 16
	minHeadDim    = 32
	maxHeadDim    = 512
	maxGroup      = 32
	tileTokens    = 16
	maxPageTokens = 128
	minAlign      = 16
	defaultAlign  = 32
	maxAlign      = 65536
	maxWindow     = 1 << 30
	// A soft cap and a score scale are passed to kernels as float32.
	minFactor, maxFactor = 1e-6, 1e6
	// The kernels' tanh is off by about 2^-22 of the cap.
	maxSoftCap = 1e3
)

var headDims = fmt.Sprintf("a multiple of %d from %d to %d", blockChannels, minHeadDim, maxHeadDim)

func validHeadDim(v int64) bool { return v >= minHeadDim && v <= maxHeadDim && v%blockChannels == 0 }

func (r *reader) readAttention(section *yamlfile.Node) {
	for _, entry := range r.Entries(section, "attention") {
		o := r.object(entry, "an attention entry", yamlfile.Keys[AttentionEntry]()...)
		o.Require("head_dim", "add the channels in a head, such as `head_dim: 128`")
		o.Require("group", "add the query heads per KV head, such as `group: 4`")
		a := Attention{
			HeadDim:    int(o.Whole("head_dim", 0, "use "+headDims, validHeadDim)),
			Group:      o.multiple("group", 0, 1, maxGroup),
			Keys:       r.format(o, "keys"),
			Values:     r.format(o, "values"),
			PageTokens: tileTokens,
			Align:      defaultAlign,
			Window:     o.multiple("window", 0, 1, maxWindow),
			SoftCap:    o.between("softcap", minFactor, maxSoftCap),
			ScoreScale: o.between("scale", minFactor, maxFactor),
		}
		if page := o.Values["page"]; page != nil && page.Kind != yamlfile.Empty {
			readPage(r.object(page, "page", yamlfile.Keys[PageEntry]()...), &a)
		}
		o.misfit("keys", keysMisfit(a.Keys, a.HeadDim, a.PageTokens))
		o.misfit("values", valuesMisfit(a.Values))
		r.checkPairName(o.At, a)
		r.spec.Attention = appendOnce(r.spec.Attention, a)
	}
}

// checkPairName refuses a/b_c beside a_b/c, since kernel names join the two formats with _.
func (r *reader) checkPairName(at yamlfile.Position, a Attention) {
	pair, id := a.Keys.Name+"/"+a.Values.Name, identifier(a.Keys.Name+"_"+a.Values.Name)
	if old, ok := r.pairs[id]; ok && old != pair {
		r.Add(at, fmt.Sprintf("formats %q and %q are both %q in kernel names", pair, old, id), "rename one format")
		return
	}
	r.pairs[id] = pair
}

func readPage(o *object, a *Attention) {
	a.PageTokens = o.multiple("tokens", tileTokens, tileTokens, maxPageTokens)
	if n := o.Values["align"]; n != nil && n.Text == "pow2" {
		a.AlignPow2 = true
		return
	}
	remedy := fmt.Sprintf("use a power of two from %d to %d bytes, or pow2", minAlign, maxAlign)
	a.Align = int(o.Whole("align", defaultAlign, remedy, func(v int64) bool { return v >= minAlign && v <= maxAlign && v&(v-1) == 0 }))
}
