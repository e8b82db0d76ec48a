package dense

import (
	"encoding/binary"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// StagingBytes is a good size for an Uploader's buffer.
const StagingBytes = 32 << 20

// Uploader copies weights to a device through one host buffer.
type Uploader struct {
	dev     kernel.Device
	limit   int
	staging []byte
}

// NewUploader returns an uploader whose buffer grows to stagingBytes, or to
// 32 rows of a matrix if that is more.
func NewUploader(dev kernel.Device, stagingBytes int) *Uploader {
	return &Uploader{dev: dev, limit: stagingBytes}
}

// Matrix fills m, which came from source.At.
func (u *Uploader) Matrix(m Matrix, source Source) error {
	if err := source.fitsSlabs(); err != nil {
		return err
	}
	size := m.panelBytes()
	batch := max(1, u.limit/size)
	for first := 0; first < m.panels(); first += batch {
		count := min(batch, m.panels()-first)
		u.staging = slices.Grow(u.staging[:0], count*size)[:count*size]
		packPanels(u.staging, source, m.Bits, first, count)
		if err := u.dev.Write(m.Data.Add(int64(first)*int64(size)), u.staging); err != nil {
			return err
		}
	}
	if m.Scaled.RoundsInputs() {
		return u.dev.Write(m.Data.Add(int64(m.panels())*int64(size)), source.outputScales())
	}
	return nil
}

// Matrices fills matrices of one shape that lie end to end, from first on. Small ones
// travel together, since only large batches keep all cores busy.
func (u *Uploader) Matrices(first Matrix, sources []Source) error {
	for _, source := range sources {
		if err := source.fitsSlabs(); err != nil {
			return err
		}
	}
	size := int(first.Bytes())
	for batch := range slices.Chunk(sources, max(1, u.limit/size)) {
		u.staging = slices.Grow(u.staging[:0], len(batch)*size)[:len(batch)*size]
		var running sync.WaitGroup
		for i, source := range batch {
			running.Go(func() { packWhole(u.staging[i*size:][:size], first, source) })
		}
		running.Wait()
		if err := u.dev.Write(first.Data, u.staging); err != nil {
			return err
		}
		first.Data = first.Data.Add(int64(len(u.staging)))
	}
	return nil
}

func packWhole(dst []byte, m Matrix, source Source) {
	end := m.panels() * m.panelBytes()
	if packPanels(dst[:end], source, m.Bits, 0, m.panels()); m.Scaled.RoundsInputs() {
		copy(dst[end:], source.outputScales())
	}
}

// packPanels fills dst with count panels, on all cores.
func packPanels(dst []byte, source Source, bits, first, count int) {
	size, workers := len(dst)/count, min(count, runtime.GOMAXPROCS(0))
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			p := newPacker(source, bits)
			for i := worker; i < count; i += workers {
				p.pack(dst[i*size:][:size], first+i)
			}
		})
	}
	running.Wait()
}

// Gains writes a norm's weights as f32.
func (u *Uploader) Gains(dst kernel.Ptr, weights model.Matrix) error {
	u.staging = u.staging[:0]
	for i := range weights.Cols {
		u.staging = binary.LittleEndian.AppendUint32(u.staging, math.Float32bits(element(weights.DType, weights.Data, i)))
	}
	return u.dev.Write(dst, u.staging)
}
