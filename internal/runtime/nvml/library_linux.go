//go:build amd64 || arm64

package nvml

import (
	"runtime"

	"github.com/ebitengine/purego"
)

func load(name string) (*library, error) {
	// The loader's last error belongs to a thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	l := &library{}
	for symbol, function := range map[string]any{
		"nvmlInit_v2":                       &l.init,
		"nvmlShutdown":                      &l.shutdown,
		"nvmlErrorString":                   &l.errorString,
		"nvmlDeviceGetHandleByPciBusId_v2":  &l.deviceByBus,
		"nvmlDeviceGetTemperature":          &l.temperature,
		"nvmlDeviceGetTemperatureThreshold": &l.threshold,
	} {
		address, err := purego.Dlsym(handle, symbol)
		if err != nil {
			return nil, err
		}
		purego.RegisterFunc(function, address)
	}
	if address, err := purego.Dlsym(handle, "nvmlDeviceGetMarginTemperature"); err == nil {
		purego.RegisterFunc(&l.margin, address)
	}
	return l, nil
}
