package kernel

// TileTokens is the number of tokens in a tile. A page is a run of tiles.
const TileTokens = 16

// Attention is one shape of KV cache and the kernels that serve it.
type Attention struct {
	Name       string `json:"name"`
	HeadDim    int    `json:"head_dim"`
	Group      int    `json:"group"`
	Keys       string `json:"keys"`
	Values     string `json:"values"`
	PageTokens int    `json:"page_tokens"`
	// Align is the alignment of every page's address.
	Align int `json:"align"`
	// Exact is the layout that append writes.
	Exact Page `json:"exact"`
	// Cold is the layout that encode writes; nil when no side is compressed.
	Cold *Page `json:"cold,omitempty"`

	Append string `json:"append"`
	// Encode is empty when Cold is nil.
	Encode  string `json:"encode,omitempty"`
	Decode  string `json:"decode"`
	Prefill string `json:"prefill"`
	Merge   string `json:"merge"`
}

// Page is the layout of one KV head's page, keys and values together.
type Page struct {
	// Bytes includes the padding that alignment asks for.
	Bytes     int  `json:"bytes"`
	TileBytes int  `json:"tile_bytes"`
	Keys      Side `json:"keys"`
	Values    Side `json:"values"`
}

// Side is the layout of the keys or the values of one tile.
//
// The tile is dealt out to the 32 lanes of a warp in quads: four adjacent
// channels of one token. Quad i of lane 4g+t starts at
// g·PerGroup + t·PerThread + Quads[i]. A lane's quads form one little-endian
// bit string, QuadBits each, lower channels first. Its 32-bit words are stored
// run after run: word w of a run is at Offset + 4·(lane·Words + w).
type Side struct {
	Code      Code   `json:"code"`
	QuadBits  int    `json:"quad_bits"`
	PerGroup  Cell   `json:"per_group"`
	PerThread Cell   `json:"per_thread"`
	Quads     []Cell `json:"quads"`
	Runs      []Run  `json:"runs"`
	// Scales is the offset of a Codebook side's bf16 scales. That of token k
	// is at Scales + 4·(k%8) + 2·(k/8).
	Scales int `json:"scales,omitempty"`
}

// Cell is a place in a tile, or a step between places.
type Cell struct {
	Token   int `json:"token"`
	Channel int `json:"channel"`
}

// Run is a stretch of a tile that a warp reads with one load.
type Run struct {
	Offset int `json:"offset"`
	Words  int `json:"words"`
}
