// Package ptx prints lane IR as LLVM IR, and compiles that to PTX with llc.
package ptx

import (
	"fmt"
	"strings"

	ll "github.com/llir/llvm/ir"
	"github.com/llir/llvm/ir/constant"
	"github.com/llir/llvm/ir/enum"
	"github.com/llir/llvm/ir/metadata"
	"github.com/llir/llvm/ir/types"
	"github.com/llir/llvm/ir/value"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// Address spaces of the NVPTX target.
const (
	globalSpace types.AddrSpace = 1
	sharedSpace types.AddrSpace = 3
)

// Module is one kernel as LLVM IR.
type Module struct {
	Name string
	// Text is the LLVM IR. Its first line is a comment with llc's flags, so
	// that its hash covers them.
	Text  string
	flags []string
}

// Lower translates a verified kernel.
func Lower(k *ir.Kernel) (*Module, error) {
	l := &lowering{module: ll.NewModule(), values: make([]value.Value, k.Values), intrinsics: map[string]*ll.Func{}}
	l.hopper, l.sharedAlign = k.NeedsHopper(), ll.Align(k.SharedAlign())
	l.module.SourceFilename = k.Name
	l.module.TargetTriple = "nvptx64-nvidia-cuda"
	// The builder has unrolled what should be; this keeps ptxas from doing more.
	l.module.ModuleAsms = []string{`.pragma "nounroll";`}
	l.declareTables(k)
	l.declareKernel(k)
	l.enter(l.newBlock("entry"))
	l.lowerBlock(k.Body)
	l.block.NewRet(nil)
	if l.err != nil {
		return nil, fmt.Errorf("kernel %s: %w", k.Name, l.err)
	}
	arch, version := "sm_80", baseISA
	if k.NeedsAda() {
		arch, version = kernel.AdaArch, adaISA
	}
	if l.hopper {
		arch, version = kernel.HopperArch, max(version, hopperISA)
	}
	flags := []string{"-O3", "-mcpu=" + arch, fmt.Sprintf("-mattr=+ptx%d", version), "-nvptx-short-ptr", "-asm-verbose=false"}
	text := fmt.Sprintf("; llc %s\n%s", strings.Join(flags, " "), l.module)
	return &Module{Name: k.Name, Text: text, flags: flags}, nil
}

// baseISA is the first PTX version with sm_80, times ten. The lower the
// version, the older the drivers that load the kernel.
const baseISA = 70

// hopperISA is the first with sm_90a.
const hopperISA = 80

// adaISA is the first with an mma of 8-bit floats.
const adaISA = 84

type lowering struct {
	module      *ll.Module
	function    *ll.Func
	block       *ll.Block // where instructions go
	blocks      int
	values      []value.Value // by ID
	tables      []constant.Constant
	shared      constant.Constant
	intrinsics  map[string]*ll.Func
	hopper      bool
	sharedAlign ll.Align
	err         error
}

func (l *lowering) declareTables(k *ir.Kernel) {
	for i, table := range k.Tables {
		words := make([]constant.Constant, len(table.Words))
		for j, word := range table.Words {
			words[j] = int32Const(int(word))
		}
		content := constant.NewArray(types.NewArray(uint64(len(words)), types.I32), words...)
		g := l.module.NewGlobalDef(fmt.Sprintf("table%d", i), content)
		g.Linkage, g.Immutable = enum.LinkageInternal, true
		l.tables = append(l.tables, place(g, globalSpace, 16))
	}
}

// sharedBase is the start of the block's dynamic shared memory.
func (l *lowering) sharedBase() constant.Constant {
	if l.shared == nil {
		g := l.module.NewGlobal("shared_memory", types.NewArray(0, types.I8))
		g.Linkage = enum.LinkageExternal
		l.shared = place(g, sharedSpace, l.sharedAlign)
	}
	return l.shared
}

// place moves a global to an address space, and returns the address of its first byte.
func place(g *ll.Global, space types.AddrSpace, align ll.Align) constant.Constant {
	g.AddrSpace, g.Typ, g.Align = space, pointer(g.ContentType, space), align
	return constant.NewBitCast(g, pointer(types.I8, space))
}

func (l *lowering) declareKernel(k *ir.Kernel) {
	l.function = l.module.NewFunc(k.Name, types.Void)
	for _, p := range k.Params {
		param := ll.NewParam("", llvmType(p.Type))
		l.function.Params = append(l.function.Params, param)
		l.function.Sig.Params = append(l.function.Sig.Params, param.Typ)
		l.define(p.Value, param)
	}
	l.function.CallingConv = enum.CallingConvPTXKernel
	l.function.FuncAttrs = []ll.FuncAttribute{enum.FuncAttrConvergent, enum.FuncAttrNoUnwind}
	l.annotate("maxntidx", k.Threads)
	l.annotate("minctasm", max(k.MinBlocks, 1))
}

// annotate sets a launch bound in the form that LLVM 19 reads and later versions upgrade.
func (l *lowering) annotate(key string, n int) {
	const list = "nvvm.annotations"
	if l.module.NamedMetadataDefs[list] == nil {
		l.module.NamedMetadataDefs[list] = &metadata.NamedDef{Name: list}
	}
	node := &metadata.Tuple{MetadataID: -1, Fields: []metadata.Field{l.function, &metadata.String{Value: key}, int32Const(n)}}
	l.module.MetadataDefs = append(l.module.MetadataDefs, node)
	l.module.NamedMetadataDefs[list].Nodes = append(l.module.NamedMetadataDefs[list].Nodes, node)
}
