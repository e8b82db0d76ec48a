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
	Trains    []Train     `json:"trains,omitempty"`
	// Paged names the kernels that make attention's work lists from block tables. A folder with attention has them.
	Paged []string `json:"paged,omitempty"`
	// Sampler names the kernels that draw tokens. A folder with a decoder has them.
	Sampler []string `json:"sampler,omitempty"`
	// Pairs names the kernels for adapters and plain trains of any size. A folder with a decoder or a plain train has them.
	Pairs []string `json:"pairs,omitempty"`
	// Experts names the kernels for mixtures of experts. A folder has them for the weights of each of its decoders.
	Experts []string `json:"experts,omitempty"`
	Kernels []Kernel `json:"kernels"`
}

// Decoder names the kernels of a decoder step other than attention, for one
// weight format.
type Decoder struct {
	Weights string `json:"weights"`
	// Bits is the width of a stored weight: 16 for bf16, or that of an Affine code with PerGroup scales.
	Bits int `json:"bits"`
	// Scheme, if set, says that the kernels are matmuls alone, for a checkpoint's own 8-bit matrices.
	Scheme Scheme `json:"scheme,omitempty"`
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
	// Arch is HopperArch, AdaArch, or empty for a kernel that runs on sm_80 and all later chips.
	Arch string `json:"arch,omitempty"`
	// Overlaps says that the kernel waits for earlier ones itself on sm_90 and
	// later, and so may be launched before they end.
	Overlaps bool `json:"overlaps,omitempty"`
	// WantsL1 is for a launcher to set before Load. The kernel then gets all the L1 that its shared
	// memory leaves, but its blocks cannot run beside those of the kernels that it overlaps.
	WantsL1 bool `json:"-"`
	// Constants are the tile sizes that a launcher needs to compute a grid.
	Constants map[string]int `json:"constants,omitempty"`
}

// HopperArch is the Arch of kernels that run on compute capability 9.0 alone.
const HopperArch = "sm_90a"

// AdaArch is the Arch of kernels that need compute capability 8.9 or later.
const AdaArch = "sm_89"

// RunsOn reports whether a device has the instructions and the shared memory that the kernel needs.
func (k *Kernel) RunsOn(device DeviceInfo) bool {
	return k.SharedBytes <= device.SharedBytes && (k.Arch == "" || k.Arch == HopperArch && device.Capability == 90 ||
		k.Arch == AdaArch && device.Capability >= 89)
}

// Param is a kernel parameter. Type is "ptr", "i32", "i64" or "f32".
type Param struct {
	Name string `json:"name"`
	Type string `json:"type"`
}
