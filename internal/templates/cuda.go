package templates

import (
	_ "embed" // for the helpers
	"fmt"
	"regexp"
	"strings"
)

// CUDAPrelude starts every .cu file.
const CUDAPrelude = `// Integers are unsigned, so that they wrap; int(x) marks where the sign matters.
using u32 = unsigned int;
using u64 = unsigned long long;

// An op with several results takes them first. <Imm> is its immediate: for memory, a byte offset.
#define KERF_OP static __device__ __forceinline__
`

// CUDAShared declares the block's dynamic shared memory.
func CUDAShared(align int) string {
	return fmt.Sprintf("extern __shared__ __align__(%d) char shared_memory[];\n", align)
}

//go:embed helpers.cuh
var helperSource string

var helpers = func() map[string]string {
	name := regexp.MustCompile(`(\w+)\(`)
	byName := map[string]string{}
	for text := range strings.SplitSeq(strings.TrimSpace(helperSource), "\n\n") {
		byName[name.FindStringSubmatch(text)[1]] = text + "\n"
	}
	return byName
}()

// CUDAHelper returns the C++ function for the op of that name, or "" if it has none.
func CUDAHelper(op string) string { return helpers[op] }
