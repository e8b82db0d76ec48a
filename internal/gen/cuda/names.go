package cuda

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kerf/kerf/internal/ir"
)

// reserved holds C++'s keywords, the macros of the headers that nvcc always
// includes, and the names that printed code relies on.
const reserved = `alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
	class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype
	default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
	mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
	reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this
	thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
	xor xor_eq errno linux unix stdin stdout stderr math_errhandling u32 u64 shared_memory fmaf fminf fmaxf`

// Lower case alone keeps clear of the remaining macros and of CUDA's built-in variables.
var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// names hands out identifiers that hide nothing in scope.
type names struct {
	taken map[string]bool
	// inScope lists the claimed names, innermost last.
	inScope  []string
	nameless int
}

func newNames(kernel string) *names {
	n := &names{taken: map[string]bool{kernel: true}}
	for word := range strings.FieldsSeq(reserved) {
		n.taken[word] = true
	}
	for _, op := range ir.Ops {
		n.taken[op.Name] = true
	}
	return n
}

func (n *names) claim(hint string) string {
	base := strings.Trim(notInName.ReplaceAllString(strings.ToLower(hint), "_"), "_")
	switch {
	case base == "":
		n.nameless++
		base = fmt.Sprintf("v%d", n.nameless)
	case base[0] <= '9':
		base = "v" + base
	}
	name := base
	for i := 2; n.taken[name]; i++ {
		name = fmt.Sprintf("%s_%d", base, i)
	}
	n.taken[name], n.inScope = true, append(n.inScope, name)
	return name
}

// scope runs body, and then frees the names that it claimed.
func (n *names) scope(body func()) {
	outer := len(n.inScope)
	body()
	for _, name := range n.inScope[outer:] {
		delete(n.taken, name)
	}
	n.inScope = n.inScope[:outer]
}
