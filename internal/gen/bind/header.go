package bind

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/templates"
	"github.com/kerf/kerf/runtime/kernel"
)

// HeaderFile is the name of the C header in a kernel folder.
const HeaderFile = "kernels.h"

const (
	headerWidth = 120
	anyLaterSM  = 9999
)

var cTypes = map[ir.Type]string{ir.Ptr: "void*", ir.I32: "int32_t", ir.I64: "int64_t", ir.F32: "float"}

var notInCName = regexp.MustCompile(`[^A-Za-z0-9_]`)

type header struct {
	strings.Builder
	names scope
	// getters names the function that describes each kernel.
	getters map[string]string
}

// Header returns the source of HeaderFile.
func Header(m *kernel.Manifest, kernels []*ir.Kernel) ([]byte, error) {
	families, err := Families(kernels)
	if err != nil {
		return nil, err
	}
	h := &header{names: scope{"kerf_kernel": true, "kerf_launch": true, "kerf_attention": true}, getters: map[string]string{}}
	h.WriteString(templates.Banner(HeaderFile) + "\n" + templates.HeaderPrelude)
	for _, family := range families {
		h.printFamily(family)
	}
	for i := range m.Attention {
		h.printAttention(m, &m.Attention[i])
	}
	return []byte(h.String()), nil
}

func (h *header) line(format string, args ...any) { fmt.Fprintf(h, format+"\n", args...) }

func (h *header) comment(indent, format string, args ...any) {
	for _, line := range templates.Comment(fmt.Sprintf(format, args...), headerWidth-len(indent)) {
		h.line("%s%s", indent, line)
	}
}

// name claims an identifier, whatever characters the words have.
func (h *header) name(words ...string) string {
	return h.names.claim("kerf_" + notInCName.ReplaceAllString(strings.Join(words, "_"), "_"))
}

func (h *header) printFamily(family []*ir.Kernel) {
	first, constants := family[0], constantsOf(family)
	args, handle := h.name(first.Family, "args"), h.name(first.Family, "kernel")
	h.line("\ntypedef struct %s {", args)
	for _, p := range first.Params {
		if p.Doc != "" {
			h.comment("  ", "%s %s", p.Name, p.Doc)
		}
		h.line("  %s %s;", cTypes[p.Type], p.Name)
	}
	h.line("} %s;\n", args)

	h.comment("", "%s", first.Doc)
	h.line("typedef struct %s {\n  kerf_kernel kernel;", handle)
	for _, constant := range constants {
		h.line("  int %s;", constant)
	}
	h.line("} %s;\n", handle)

	h.printLaunch(first, handle, args)
	for _, k := range family {
		h.printGetter(k, handle, constants)
	}
}

// constantsOf lists the constants that any kernel of a family has. The others have zero for it.
func constantsOf(family []*ir.Kernel) []string {
	all := map[string]int{}
	for _, k := range family {
		maps.Copy(all, k.Constants)
	}
	return slices.Sorted(maps.Keys(all))
}

func (h *header) printLaunch(k *ir.Kernel, handle, args string) {
	h.line("static inline cudaError_t %s(%s k, dim3 grid, %s args, cudaStream_t stream) {", h.name("launch", k.Family), handle, args)
	h.line("  void* pointers[] = {")
	for row := range slices.Chunk(k.Params, 4) {
		h.WriteString("   ")
		for _, p := range row {
			fmt.Fprintf(h, " &args.%s,", p.Name)
		}
		h.line("")
	}
	h.line("  };\n  return kerf_launch(k.kernel, grid, pointers, stream);\n}")
}

func (h *header) printGetter(k *ir.Kernel, handle string, constants []string) {
	least, most := capabilities(k)
	fields := fmt.Sprintf("{(const void*)(uintptr_t)kerf_stub_%s, %d, %d, %d, %d}", k.Name, k.Threads, k.SharedBytes, least, most)
	for _, constant := range constants {
		fields += fmt.Sprintf(", %d", k.Constants[constant])
	}
	h.getters[k.Name] = h.name(k.Name)
	h.line("\nKERF_STUB(%s);", k.Name)
	h.printConstant(handle, h.getters[k.Name], fields)
}

func capabilities(k *ir.Kernel) (least, most int) {
	switch {
	case k.NeedsHopper():
		return 90, 90
	case k.NeedsAda():
		return 89, anyLaterSM
	}
	return 80, anyLaterSM
}

// printConstant prints a function rather than a variable, so that what is not used is not linked.
func (h *header) printConstant(kind, name, fields string) {
	h.line("static inline %s %s(void) {\n  const %[1]s it = {%[3]s};\n  return it;\n}", kind, name, fields)
}

func (h *header) printAttention(m *kernel.Manifest, a *kernel.Attention) {
	compressed := 0
	if m.Format(a.Keys).Compressed() || m.Format(a.Values).Compressed() {
		compressed = 1
	}
	h.line("")
	h.comment("", "The cache of %+q keys and %+q values, and its kernels.", a.Keys, a.Values)
	h.printConstant("kerf_attention", h.name(a.Name), fmt.Sprintf("%d, %d, %d, %d, %d, %d, %d, %d, %v, %v",
		a.HeadDim, a.Group, a.PageTokens, a.Align, a.Exact.Bytes, a.Cold.Bytes, compressed, a.Window, a.SoftCap, a.ScoreScale))
	for _, name := range a.KernelNames() {
		role := m.Kernel(name).Family
		if name == a.HopperPrefill {
			role = "hopper_" + role
		}
		h.line("#define %s %s", h.name(a.Name, role), h.getters[name])
	}
}
