package build

import (
	"testing/fstest"

	"github.com/kerf/kerf/runtime/kernel"
)

// Library returns the unit as a library with empty images, for the simulator.
func (u *Unit) Library() (*kernel.Library, error) { return u.library(nil) }

// PTXLibrary returns the unit as a library of PTX, without writing a folder.
func (u *Unit) PTXLibrary(options Options) (*kernel.Library, error) {
	return u.CompiledLibrary(PTXCompiler(options.Reuse))
}

// CompiledLibrary returns the unit as a library of whatever images the compiler makes.
func (u *Unit) CompiledLibrary(compile Compiler) (*kernel.Library, error) {
	// A library finds images by this extension, and a device loads PTX and cubins alike.
	images, err := u.perKernel(".ptx", compile)
	if err != nil {
		return nil, err
	}
	return u.library(images)
}

func (u *Unit) library(images files) (*kernel.Library, error) {
	manifest, err := u.ManifestJSON()
	if err != nil {
		return nil, err
	}
	folder := fstest.MapFS{kernel.ManifestFile: {Data: manifest}}
	for _, k := range u.Kernels {
		folder[k.Name+".ptx"] = &fstest.MapFile{Data: images[k.Name+".ptx"]}
	}
	return kernel.Open(folder)
}
