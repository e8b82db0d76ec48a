package bind

import (
	"fmt"

	"github.com/dave/jennifer/jen"

	"github.com/kerf/kerf/internal/ir"
)

var oneALine = jen.Options{Open: "{", Close: "}", Separator: ",", Multi: true}

// printFamily prints the arguments, handle, loader and launcher of k's family.
func printFamily(f *jen.File, names scope, k *ir.Kernel) error {
	handle := goName(k.Family)
	for _, name := range []string{handle, handle + "Args", "Load" + handle} {
		if names.claim(name) != name {
			return fmt.Errorf("family %s needs the Go name %s, which is taken", k.Family, name)
		}
	}
	fields := scope{}
	for _, p := range k.Params {
		if name := goName(p.Name); fields.claim(name) != name || p.Type == ir.Pred {
			return fmt.Errorf("kernel %s: parameter %s is a predicate or repeats a name", k.Name, p.Name)
		}
	}
	printArgs(f, handle, k)
	comment(f.Group, "%s is a loaded kernel of the %s family.\n\n%s", handle, k.Family, k.Doc)
	f.Type().Id(handle).Struct(
		jen.Op("*").Qual(kernelPackage, "Kernel"),
		jen.Id("function").Qual(kernelPackage, "Function"),
		jen.Comment("words is reused, so that a launch allocates nothing."),
		jen.Id("words").Op("*").Add(wordsType(k)),
	)
	printLoad(f, handle, k)
	printLaunch(f, handle, k)
	return nil
}

func printArgs(f *jen.File, handle string, k *ir.Kernel) {
	comment(f.Group, "%sArgs holds the arguments of the %s kernels.", handle, k.Family)
	f.Type().Id(handle + "Args").StructFunc(func(g *jen.Group) {
		for _, p := range k.Params {
			if p.Doc != "" {
				comment(g, "%s %s", goName(p.Name), p.Doc)
			}
			g.Id(goName(p.Name)).Add(goType(p.Type))
		}
	})
}

func printLoad(f *jen.File, handle string, k *ir.Kernel) {
	params := jen.Index().Qual(kernelPackage, "Param").CustomFunc(oneALine, func(g *jen.Group) {
		for _, p := range Params(k) {
			g.Values(jen.Id("Name").Op(":").Lit(p.Name), jen.Id("Type").Op(":").Lit(p.Type))
		}
	})
	comment(f.Group, "Load%s prepares the named %s kernel of lib on dev.", handle, k.Family)
	f.Func().Id("Load"+handle).Params(
		jen.Id("dev").Qual(kernelPackage, "Device"),
		jen.Id("lib").Op("*").Qual(kernelPackage, "Library"),
		jen.Id("name").String(),
	).Params(jen.Id(handle), jen.Error()).Block(
		jen.List(jen.Id("function"), jen.Err()).Op(":=").Id("lib").Dot("Load").Call(jen.Id("dev"), jen.Id("name"), params),
		jen.If(jen.Err().Op("!=").Nil()).Block(jen.Return(jen.Id(handle).Values(), jen.Err())),
		jen.Return(jen.Id(handle).Values(jen.Id("lib").Dot("Kernel").Call(jen.Id("name")), jen.Id("function"), jen.New(wordsType(k))), jen.Nil()),
	)
}

func wordsType(k *ir.Kernel) *jen.Statement { return jen.Index(jen.Lit(len(k.Params))).Uint64() }

func printLaunch(f *jen.File, handle string, k *ir.Kernel) {
	words := wordsType(k).CustomFunc(oneALine, func(g *jen.Group) {
		for _, p := range k.Params {
			g.Uint64().Call(bits(p.Type, jen.Id("args").Dot(goName(p.Name))))
		}
	})
	comment(f.Group, "Launch queues the kernel on its device.")
	f.Func().Params(jen.Id("k").Id(handle)).Id("Launch").Params(
		jen.Id("grid").Qual(kernelPackage, "Grid"),
		jen.Id("args").Id(handle+"Args"),
	).Error().Block(
		jen.Op("*").Id("k").Dot("words").Op("=").Add(words),
		jen.Return(jen.Id("k").Dot("function").Dot("Launch").Call(jen.Id("grid"), jen.Id("k").Dot("words").Index(jen.Op(":")))),
	)
}

func goType(t ir.Type) jen.Code {
	switch t {
	case ir.I32:
		return jen.Int32()
	case ir.I64:
		return jen.Int64()
	case ir.F32:
		return jen.Float32()
	}
	return jen.Qual(kernelPackage, "Ptr")
}

// bits converts a 32-bit field so that widening it leaves the high half zero.
func bits(t ir.Type, field jen.Code) jen.Code {
	switch t {
	case ir.I32:
		return jen.Uint32().Call(field)
	case ir.F32:
		return jen.Qual("math", "Float32bits").Call(field)
	}
	return field
}
