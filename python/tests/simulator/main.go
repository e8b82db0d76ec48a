// Command simulator runs the kernels of a spec for the Python tests, which have no GPU.
//
// A request on standard input is a line of JSON, and then the bytes of its buffers. The answer is
// a line with a fault, or else an empty line and the buffers as the kernel left them.
package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

type request struct {
	Kernel  string
	Grid    kernel.Grid
	Buffers []int
	// An argument is its Bits, plus the address of its Buffer if it has one.
	Arguments []struct {
		Buffer *int
		Bits   uint64
	}
}

func main() {
	s, err := spec.Load(os.Args[1:]...)
	if err != nil {
		log.Fatal(err)
	}
	unit, err := build.Compile(s)
	if err != nil {
		log.Fatal(err)
	}
	dev, in := sim.New(unit.Kernels, sim.Options{}), bufio.NewReader(os.Stdin)
	for err == nil {
		err = serve(dev, in, os.Stdout)
	}
	if !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}

func serve(dev *sim.Device, in *bufio.Reader, out io.Writer) error {
	line, err := in.ReadBytes('\n')
	if err != nil {
		return err
	}
	var r request
	if err := json.Unmarshal(line, &r); err != nil {
		return err
	}
	buffers := make([][]byte, len(r.Buffers))
	for i, size := range r.Buffers {
		buffers[i] = make([]byte, size)
		if _, err := io.ReadFull(in, buffers[i]); err != nil {
			return err
		}
	}
	if fault := launch(dev, &r, buffers); fault != nil {
		_, err = fmt.Fprintf(out, "%q\n", fault)
		return err
	}
	_, err = out.Write(append([]byte{'\n'}, slices.Concat(buffers...)...))
	return err
}

// launch gives each buffer an allocation of its own, so that a stray access is a fault.
func launch(dev *sim.Device, r *request, buffers [][]byte) (err error) {
	function, err := dev.Function(r.Kernel)
	if err != nil {
		return err
	}
	addresses := make([]kernel.Ptr, len(buffers))
	for i, data := range buffers {
		if addresses[i], err = dev.Alloc(int64(len(data))); err != nil {
			return err
		}
		if err := dev.Write(addresses[i], data); err != nil {
			return err
		}
	}
	var args []uint64
	for _, a := range r.Arguments {
		if a.Buffer != nil {
			a.Bits += uint64(addresses[*a.Buffer])
		}
		args = append(args, a.Bits)
	}
	err = function.Launch(r.Grid, args)
	for i, data := range buffers {
		err = cmp.Or(err, dev.Read(data, addresses[i]), dev.Free(addresses[i]))
	}
	return err
}
