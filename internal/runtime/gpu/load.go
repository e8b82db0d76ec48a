package gpu

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/runtime/kernel"
)

// Open is New, but where the device allows it compiles the kernels on all cores,
// while the weights are uploaded.
func Open(dev kernel.Device, lib *kernel.Library, config backend.Config) (*Backend, error) {
	if _, ok := dev.(interface{ LoadsConcurrently() }); !ok {
		return New(dev, lib, config)
	}
	loading := &backgroundLoader{Device: dev, cores: make(chan struct{}, runtime.GOMAXPROCS(0))}
	b, err := New(loading, lib, config)
	if failure := loading.loads.Wait(); failure != nil && err == nil {
		return nil, errors.Join(failure, b.Close())
	}
	return b, err
}

// backgroundLoader returns functions at once. They can be launched when its loads are done.
type backgroundLoader struct {
	kernel.Device
	loads errgroup.Group
	cores chan struct{}
}

func (l *backgroundLoader) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	later := &struct{ kernel.Function }{}
	l.loads.Go(func() (err error) {
		l.cores <- struct{}{}
		defer func() { <-l.cores }()
		if later.Function, err = l.Device.Load(k, image); err != nil {
			return fmt.Errorf("kernel %s: %w", k.Name, err)
		}
		return nil
	})
	return later, nil
}
