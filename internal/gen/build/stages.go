package build

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/gen/bind"
	"github.com/kerf/kerf/internal/gen/cuda"
	"github.com/kerf/kerf/internal/gen/ptx"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/yamlfile"
)

// Stage is a form that a spec takes on its way to a kernel folder.
type Stage string

// The stages of the whole unit, and then those that each kernel has.
const (
	Plan     Stage = "plan"
	Manifest Stage = "manifest"
	Go       Stage = "go"
	Header   Stage = "header"

	IR   Stage = "ir"
	CUDA Stage = "cuda"
	LLVM Stage = "llvm"
	PTX  Stage = "ptx"
)

// KernelStages lists the stages that each kernel has.
var KernelStages = []Stage{IR, CUDA, LLVM, PTX}

// Print returns one of a kernel's stages. Only PTX needs the compiler.
func Print(k *ir.Kernel, stage Stage, compile Compiler) ([]byte, error) {
	switch stage {
	case IR:
		return []byte(k.String()), nil
	case CUDA:
		return cuda.Print(k)
	case LLVM:
		module, err := ptx.Lower(k)
		if err != nil {
			return nil, err
		}
		return []byte(module.Text), nil
	case PTX:
		return compile(k)
	default:
		return nil, fmt.Errorf("a kernel has no stage %q", stage)
	}
}

// Dump returns a stage of the unit: for a kernel's stage, that of each kernel in turn.
func (u *Unit) Dump(stage Stage, compile Compiler) ([]byte, error) {
	switch stage {
	case Plan:
		return u.planJSON()
	case Manifest:
		return u.manifestFile()
	case Go:
		return bind.Print("kernels", u.ptxName("*"), u.Kernels)
	case Header:
		return bind.Header(&u.Manifest, u.Kernels)
	}
	byName, err := u.perKernel("", func(k *ir.Kernel) ([]byte, error) { return Print(k, stage, compile) })
	var texts [][]byte
	for _, k := range u.Kernels {
		texts = append(texts, byName[k.Name])
	}
	return bytes.Join(texts, []byte("\n")), err
}

// No string in a plan has a bracket.
var innermost = regexp.MustCompile(`[\[{][^\[\]{}]*[\]}]`)

// planJSON gives one line to each list or object that holds no other.
func (u *Unit) planJSON() ([]byte, error) {
	text, err := json.MarshalIndent(u.Plan, "", "  ")
	oneLine := func(value []byte) []byte { return bytes.Join(bytes.Fields(value), []byte(" ")) }
	return append(innermost.ReplaceAllFunc(text, oneLine), '\n'), err
}

// Only returns the unit's kernel of that name, or else those whose names contain it.
func (u *Unit) Only(text string) ([]*ir.Kernel, error) {
	var names, families []string
	var found []*ir.Kernel
	for _, k := range u.Kernels {
		if k.Name == text {
			return []*ir.Kernel{k}, nil
		}
		if strings.Contains(k.Name, text) {
			found = append(found, k)
		}
		if first, _, _ := strings.Cut(k.Name, "_"); !slices.Contains(families, first) {
			families = append(families, first)
		}
		names = append(names, k.Name)
	}
	if found == nil && text != "" {
		return nil, fmt.Errorf("no kernel's name contains %q; %s", text,
			yamlfile.Suggest(text, slices.Concat(families, names), "the names start with "+yamlfile.OneOf(families)))
	}
	return found, nil
}
