package kernel

// TileTokens is the number of tokens in a tile. A page is a run of tiles, and then
// whatever its formats store once for the page.
const TileTokens = 16

// Attention is one shape of KV cache and the kernels that serve it.
type Attention struct {
	Name       string `json:"name"`
	HeadDim    int    `json:"head_dim"`
	Group      int    `json:"group"`
	Keys       string `json:"keys"`
	Values     string `json:"values"`
	PageTokens int    `json:"page_tokens"`
	// Window, SoftCap and ScoreScale are what the spec asked for, or zero. They are
	// launch arguments, so the kernels serve any others too.
	Window     int     `json:"window,omitempty"`
	SoftCap    float64 `json:"softcap,omitempty"`
	ScoreScale float64 `json:"scale,omitempty"`
	// Align is the alignment of every page's address.
	Align int `json:"align"`
	// Exact is the layout that append writes, and Cold the one that encode writes.
	// They are equal when neither format is compressed.
	Exact Page `json:"exact"`
	Cold  Page `json:"cold"`

	// Append and Merge depend on the formats' transforms, but not on how they are compressed.
	Append  string `json:"append"`
	Encode  string `json:"encode"`
	Restore string `json:"restore"`
	Decode  string `json:"decode"`
	Prefill string `json:"prefill"`
	Merge   string `json:"merge"`
	// HopperPrefill, if the shape allows one, takes the place of Prefill where it runs.
	HopperPrefill string `json:"hopper_prefill,omitempty"`
	Sparse        Sparse `json:"sparse"`
}

// KernelNames lists the entry's kernels.
func (a *Attention) KernelNames() []string {
	names := []string{a.Append, a.Encode, a.Restore, a.Decode, a.Prefill, a.Merge}
	if a.HopperPrefill != "" {
		names = append(names, a.HopperPrefill)
	}
	return append(names, a.Sparse.KernelNames()...)
}

// PrefillOn names the entry's fastest prefill kernel for a device.
func (a *Attention) PrefillOn(m *Manifest, device DeviceInfo) string {
	if k := m.Kernel(a.HopperPrefill); k != nil && k.RunsOn(device) {
		return a.HopperPrefill
	}
	return a.Prefill
}

// Page is the layout of one KV head's page, keys and values together.
type Page struct {
	// Bytes includes the padding that alignment asks for.
	Bytes     int `json:"bytes"`
	TileBytes int `json:"tile_bytes"`
	// Keys and Values lay out the Parts of their formats, in order.
	Keys   []Part `json:"keys"`
	Values []Part `json:"values"`
	// Basis holds a PageBasis, 16 rows to each element, with offsets from the start
	// of the page. Token k of element e is the row for coefficient
	// 16·e + 4·(k%8/2) + 2·(k/8) + k%2.
	Basis []Part `json:"basis,omitempty"`
}

// Part is the layout of a stretch of channels in one tile.
//
// It is dealt out to the 32 lanes of a warp in quads: four adjacent channels of
// one token. Quad i of lane 4g+t starts at g·PerGroup + t·PerThread + Quads[i],
// counting channels from the stretch's first. A lane's quads form one
// little-endian bit string, QuadBits each, lower channels first, which is cut
// into Runs.
type Part struct {
	QuadBits  int    `json:"quad_bits"`
	PerGroup  Cell   `json:"per_group"`
	PerThread Cell   `json:"per_thread"`
	Quads     []Cell `json:"quads"`
	// Folded is the number of quads, at the end, that cover 16 channels where the
	// others cover 32. For them g%4 takes the place of g, and 8·(g/4) is added to the token.
	Folded int   `json:"folded,omitempty"`
	Runs   []Run `json:"runs"`
	// Scales is cut likewise from a bit string for each g in place of each lane. For
	// each span that has the scales of tokens g and g+8, then their offsets if any.
	Scales []Run `json:"scales,omitempty"`
	// Table is the offset of a Table's entries from the start of the page.
	Table int `json:"table,omitempty"`
}

// Cell is a place in a tile, or a step between places.
type Cell struct {
	Token   int `json:"token"`
	Channel int `json:"channel"`
}

// Run is what a warp reads with one load: the next Bits of every lane's string,
// lane after lane from Offset on. Bits is 8, 16, 32, 64 or 128.
type Run struct {
	Offset int `json:"offset"`
	Bits   int `json:"bits"`
}
