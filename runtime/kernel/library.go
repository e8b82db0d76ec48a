package kernel

import (
	"bytes"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
)

// Library is one or more kernel folders. Where two hold a kernel of the same
// name, the earlier folder wins.
type Library struct {
	// Manifest joins the manifests of all the folders, in order.
	Manifest
	folders []fs.FS // of each kernel
}

// Open reads the manifests of the folders.
func Open(folders ...fs.FS) (*Library, error) {
	lib := &Library{Manifest: Manifest{Version: ManifestVersion}}
	for _, folder := range folders {
		m, err := readManifest(folder)
		if err != nil {
			return nil, err
		}
		if err := lib.clash(m); err != nil {
			return nil, fmt.Errorf("%w; rename it in one, and run `kerfc build` again", err)
		}
		lib.Formats = append(lib.Formats, m.Formats...)
		lib.Attention = append(lib.Attention, m.Attention...)
		lib.Decoders = append(lib.Decoders, m.Decoders...)
		lib.Trains = append(lib.Trains, m.Trains...)
		lib.Paged = append(lib.Paged, m.Paged...)
		lib.Sampler = append(lib.Sampler, m.Sampler...)
		lib.Pairs = append(lib.Pairs, m.Pairs...)
		lib.Experts = append(lib.Experts, m.Experts...)
		lib.Kernels = append(lib.Kernels, m.Kernels...)
		lib.folders = append(lib.folders, slices.Repeat([]fs.FS{folder}, len(m.Kernels))...)
	}
	return lib, nil
}

// clash finds a name that means one thing here and another in m. Kernels are found by
// name, so two layouts would be mixed up in one pool.
func (l *Library) clash(m *Manifest) error {
	for i := range m.Formats {
		if earlier := l.Format(m.Formats[i].Name); earlier != nil && !reflect.DeepEqual(earlier, &m.Formats[i]) {
			return fmt.Errorf("two kernel folders define format %q differently", earlier.Name)
		}
	}
	for _, a := range m.Attention {
		for _, earlier := range l.Attention {
			if earlier.Encode == a.Encode && (earlier.Keys != a.Keys || earlier.Values != a.Values) {
				return fmt.Errorf("two kernel folders have a format that kernel names spell alike, in %s/%s and %s/%s",
					earlier.Keys, earlier.Values, a.Keys, a.Values)
			}
		}
	}
	return nil
}

// Format returns the format of that name, or nil.
func (m *Manifest) Format(name string) *Format {
	if i := slices.IndexFunc(m.Formats, func(f Format) bool { return f.Name == name }); i >= 0 {
		return &m.Formats[i]
	}
	return nil
}

// Kernel returns the kernel of that name, or nil.
func (m *Manifest) Kernel(name string) *Kernel {
	if i := m.kernelIndex(name); i >= 0 {
		return &m.Kernels[i]
	}
	return nil
}

func (m *Manifest) kernelIndex(name string) int {
	return slices.IndexFunc(m.Kernels, func(k Kernel) bool { return k.Name == name })
}

// Load prepares the named kernel on dev, provided that it takes params.
func (l *Library) Load(dev Device, name string, params []Param) (Function, error) {
	i := l.kernelIndex(name)
	if i < 0 {
		return nil, fmt.Errorf("no kernel is named %q", name)
	}
	k := &l.Kernels[i]
	if !slices.Equal(k.Params, params) {
		return nil, fmt.Errorf("kernel %s takes other parameters than this program passes; run `kerfc build` again", name)
	}
	image, err := ReadPTX(l.folders[i], name)
	if err != nil {
		return nil, err
	}
	fn, err := dev.Load(k, image)
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", name, err)
	}
	return fn, nil
}

// Verify reads every kernel's PTX, and reports the first that is missing or damaged. It needs no device.
func (l *Library) Verify() error {
	for i, k := range l.Kernels {
		text, err := ReadPTX(l.folders[i], k.Name)
		if err != nil {
			return err
		}
		if !bytes.Contains(text, []byte(".entry "+k.Name+"(")) {
			return damagedPTX(k.Name+".ptx", fmt.Errorf("it has no kernel %s", k.Name))
		}
	}
	return nil
}
