// Package bind prints the typed bindings of a kernel folder, for Go and for C.
package bind

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/dave/jennifer/jen"
	"golang.org/x/tools/imports"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/templates"
	"github.com/kerf/kerf/runtime/kernel"
)

// File is the name of the bindings in a kernel folder.
const File = "kernels.go"

const (
	kernelPackage = "github.com/kerf/kerf/runtime/kernel"
	commentWidth  = 100
)

// Print returns the source of File for a package of that name, whose PTX files match ptxPattern.
func Print(packageName, ptxPattern string, kernels []*ir.Kernel) ([]byte, error) {
	families, err := Families(kernels)
	if err != nil {
		return nil, err
	}
	f := jen.NewFile(packageName)
	f.ImportName(kernelPackage, "kernel")
	f.PackageComment(fmt.Sprintf("// Package %s embeds compiled kernels and launches them with typed arguments.", packageName))
	printFiles(f, ptxPattern, len(kernels) > 0)
	names := scope{"Files": true}
	for _, family := range families {
		if err := printFamily(f, names, family[0]); err != nil {
			return nil, err
		}
	}
	printNames(f, names, kernels)

	source := bytes.NewBufferString(templates.Banner(File) + "\n")
	if err := f.Render(source); err != nil {
		return nil, fmt.Errorf("printing %s: %w", File, err)
	}
	return imports.Process(File, source.Bytes(), &imports.Options{Comments: true, TabIndent: true, TabWidth: 8, FormatOnly: true})
}

// Families groups the kernels by family, in order of first appearance. It
// refuses a family whose kernels take different parameters.
func Families(kernels []*ir.Kernel) ([][]*ir.Kernel, error) {
	var families [][]*ir.Kernel
	for _, k := range kernels {
		i := slices.IndexFunc(families, func(f []*ir.Kernel) bool { return f[0].Family == k.Family })
		if i < 0 {
			families = append(families, []*ir.Kernel{k})
			continue
		}
		if first := families[i][0]; !slices.Equal(Params(first), Params(k)) {
			return nil, fmt.Errorf("kernels %s and %s are both of family %s, but take different parameters", first.Name, k.Name, k.Family)
		}
		families[i] = append(families[i], k)
	}
	return families, nil
}

// Params returns the kernel's parameters as the manifest lists them.
func Params(k *ir.Kernel) []kernel.Param {
	params := make([]kernel.Param, len(k.Params))
	for i, p := range k.Params {
		params[i] = kernel.Param{Name: p.Name, Type: p.Type.String()}
	}
	return params
}

func comment(g *jen.Group, format string, args ...any) {
	for _, line := range templates.Comment(fmt.Sprintf(format, args...), commentWidth) {
		g.Comment(line)
	}
}

func printFiles(f *jen.File, ptxPattern string, hasPTX bool) {
	patterns := kernel.ManifestFile
	if hasPTX {
		patterns += " " + ptxPattern
	}
	f.Comment("//go:embed " + patterns)
	f.Var().Id("embedded").Qual("embed", "FS")
	comment(f.Group, "Files holds the manifest and the PTX, for kernel.Open.")
	// An address needs no code at start-up, so the linker drops the files if nothing reads them.
	f.Var().Id("Files").Qual("io/fs", "FS").Op("=").Op("&").Id("embedded")
}

func printNames(f *jen.File, names scope, kernels []*ir.Kernel) {
	if len(kernels) == 0 {
		return
	}
	comment(f.Group, "The names of the kernels in Files.")
	f.Const().DefsFunc(func(g *jen.Group) {
		for _, k := range kernels {
			g.Id(names.claim("Name" + goName(k.Name))).Op("=").Lit(k.Name)
		}
	})
}
