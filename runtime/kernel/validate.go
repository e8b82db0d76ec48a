package kernel

import (
	"fmt"
	"strings"
)

// validate refuses a manifest whose figures would make a reader index out of
// range or divide by zero.
func (m *Manifest) validate() error {
	for i := range m.Formats {
		if f := &m.Formats[i]; !f.valid() {
			return fmt.Errorf("format %q is inconsistent", f.Name)
		}
	}
	for _, k := range m.Kernels {
		if k.Threads <= 0 || k.Threads%32 != 0 || k.SharedBytes < 0 {
			return fmt.Errorf("kernel %q has an impossible launch shape", k.Name)
		}
	}
	for i := range m.Attention {
		if a := &m.Attention[i]; !m.serves(a) {
			return fmt.Errorf("attention %q is inconsistent", a.Name)
		}
	}
	return nil
}

func (f *Format) valid() bool {
	if strings.Trim(f.Signs, "+-") != "" {
		return false
	}
	if !f.Compressed() {
		return (f.Code == F16 || f.Code == BF16) && f.Bits == 16
	}
	bits := f.IndexBits()
	return (f.Dims == 1 || f.Dims == 2 || f.Dims == 4) && bits >= 1 && bits <= 8 && len(f.Entries) == f.Dims<<bits
}

func (m *Manifest) serves(a *Attention) bool {
	keys, values := m.Format(a.Keys), m.Format(a.Values)
	if keys == nil || values == nil || (keys.Compressed() || values.Compressed()) != (a.Cold != nil) {
		return false
	}
	if a.HeadDim <= 0 || a.Group <= 0 || a.Align <= 0 || a.PageTokens <= 0 || a.PageTokens%TileTokens != 0 {
		return false
	}
	if a.Cold != nil && (a.Cold.Bytes <= 0 || m.Kernel(a.Encode) == nil) {
		return false
	}
	return a.Exact.Bytes > 0 && m.Kernel(a.Append) != nil && m.Kernel(a.Decode) != nil &&
		m.Kernel(a.Prefill) != nil && m.Kernel(a.Merge) != nil
}
