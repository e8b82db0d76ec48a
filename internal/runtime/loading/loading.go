// Package loading prepares a kernel for a launcher.
package loading

import (
	"fmt"

	"github.com/kerf/kerf/runtime/kernel"
)

// Binding is a Load function of the generated package.
type Binding[K any] = func(kernel.Device, *kernel.Library, string) (K, error)

// Kernel loads the named kernel, which must have those positive constants. It does
// nothing once *err is set, so a run of loads keeps its first error.
func Kernel[K any](err *error, dev kernel.Device, lib *kernel.Library, bind Binding[K], name string, constants ...string) (k K) {
	if *err != nil {
		return k
	}
	k, *err = bind(dev, lib, name)
	for _, constant := range constants {
		if *err == nil && lib.Kernel(name).Constants[constant] <= 0 {
			*err = fmt.Errorf("kernel %s has no %s in the manifest; run `kerfc build` again", name, constant)
		}
	}
	return k
}
