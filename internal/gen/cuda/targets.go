package cuda

import "github.com/kerf/kerf/internal/ir"

// targetGuard defines KERF_UNFIT where a target lacks the kernel's instructions, so that a
// whole folder compiles for any chip, or for several at once. It is empty if all have them.
func targetGuard(k *ir.Kernel) string {
	var unfit string
	switch {
	case k.NeedsHopper():
		unfit = "!defined(__CUDA_ARCH_FEAT_SM90_ALL)"
	case k.NeedsAda():
		unfit = "__CUDA_ARCH__ < 890"
	default:
		return ""
	}
	return "\n#if defined(__CUDA_ARCH__) && " + unfit + "\n#define KERF_UNFIT\n#pragma nv_diag_suppress declared_but_not_referenced\n#endif\n"
}

func (p *printer) printForTargets(k *ir.Kernel) {
	if targetGuard(k) == "" {
		p.printKernel(k)
		return
	}
	var types []string
	for _, param := range k.Params {
		types = append(types, typeNames[param.Type])
	}
	p.line("#ifdef KERF_UNFIT")
	p.comment("This target lacks the instructions. The bound makes the driver refuse the launch.")
	p.line(`extern "C" __global__ void __launch_bounds__(1) %s(`, k.Name)
	p.list(indentStep+indentStep, types, ") { __trap(); }", indentStep+indentStep)
	p.line("#else")
	p.printKernel(k)
	p.line("#endif")
}
