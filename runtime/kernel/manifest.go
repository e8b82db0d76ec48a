package kernel

// ManifestVersion is the version of the kernel folder format: the manifest's
// fields, and the arguments and work lists that each kernel family takes.
const ManifestVersion = 1

// ManifestFile is the manifest's name inside a kernel folder.
const ManifestFile = "manifest.json"

// Manifest lists what a kernel folder holds.
type Manifest struct {
	Version   int         `json:"version"`
	Formats   []Format    `json:"formats"`
	Attention []Attention `json:"attention"`
	Decoders  []Decoder   `json:"decoders"`
	Kernels   []Kernel    `json:"kernels"`
}

// Decoder names the kernels of a decoder step other than attention, for one
// weight format.
type Decoder struct {
	Weights string `json:"weights"`
	// Kernels maps a role, such as "norm", to a kernel's name.
	Kernels map[string]string `json:"kernels"`
}

// Kernel is one entry point. Its files are Name + ".cu" and those that ReadPTX reads.
type Kernel struct {
	Name string `json:"name"`
	// Family groups the kernels that take the same parameters.
	Family      string  `json:"family"`
	Params      []Param `json:"params"`
	Threads     int     `json:"threads"`
	SharedBytes int     `json:"shared_bytes"`
	// Constants are the tile sizes that a launcher needs to compute a grid.
	Constants map[string]int `json:"constants,omitempty"`
}

// Param is a kernel parameter. Type is "ptr", "i32", "i64" or "f32".
type Param struct {
	Name string `json:"name"`
	Type string `json:"type"`
}
