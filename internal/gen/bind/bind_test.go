package bind

import (
	"go/parser"
	"go/token"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/tile"
)

func member(t *testing.T, name, family string, scale ir.Type) *ir.Kernel {
	k := irtest.Kernel(t, name, func(b *tile.Builder) {
		b.Param("kv_pages", ir.Ptr, "holds the pages.\nfunc injected() {}")
		b.Param("rows", ir.I32, "")
		b.Param("stride", ir.I64, "")
		b.Param("scale", scale, "")
	})
	k.Family = family
	return k
}

func TestPrint(t *testing.T) {
	source, err := Print("mine", "*.ptx", []*ir.Kernel{
		member(t, "mix_vq3_5", "mix_rows", ir.F32), member(t, "mix_vq35", "mix_rows", ir.F32), member(t, "mixVq35", "mix_rows", ir.F32),
	})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := parser.ParseFile(token.NewFileSet(), File, source, 0); err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(string(source)), " ")
	for _, want := range []string{
		"package mine",
		"//go:embed manifest.json *.ptx",
		"// KVPages holds the pages. // func injected() {} KVPages kernel.Ptr Rows int32 Stride int64 Scale float32",
		"func LoadMixRows(dev kernel.Device, lib *kernel.Library, name string) (MixRows, error)",
		"uint64(args.KVPages), uint64(uint32(args.Rows)), uint64(args.Stride), uint64(math.Float32bits(args.Scale)),",
		`NameMixVq3_5 = "mix_vq3_5" NameMixVq35 = "mix_vq35" NameMixVq35_ = "mixVq35"`,
	} {
		if strings.Count(text, want) != 1 {
			t.Errorf("the bindings do not hold %q once:\n%s", want, source)
		}
	}
}

func TestNoKernelsEmbedsNoPTX(t *testing.T) {
	if source, err := Print("mine", "*.ptx", nil); err != nil || strings.Contains(string(source), "*.ptx") {
		t.Errorf("got %v and\n%s", err, source)
	}
}

func TestRefusals(t *testing.T) {
	for want, kernels := range map[string][]*ir.Kernel{
		"take different parameters": {member(t, "a", "mix", ir.F32), member(t, "b", "mix", ir.I32)},
		"MixArgs, which is taken":   {member(t, "a", "mix", ir.F32), member(t, "b", "mix_args", ir.F32)},
		"is a predicate":            {member(t, "a", "mix", ir.Pred)},
	} {
		if _, err := Print("mine", "*.ptx", kernels); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPackageName(t *testing.T) {
	for folder, want := range map[string]string{
		"generated": "generated", "My Kernels-v2": "mykernelsv2", "001": "kernels001", "go": "kernelsgo", "_": "kernels",
		"main": "kernelsmain", "string": "kernelsstring", "ядра": "kernels", "/": "kernels", "a\nvar x": "avarx",
	} {
		if got := PackageName(folder); got != want {
			t.Errorf("PackageName(%q) = %q, want %q", folder, got, want)
		}
	}
}
