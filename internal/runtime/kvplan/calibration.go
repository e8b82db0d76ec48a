package kvplan

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// CalibrationVersion is the version of the file of moments.
const CalibrationVersion = 1

const (
	versionTensor = "kerf_calibration_version"
	recalibrate   = "run `kerf calibrate` on this model"
)

// moment is one field of Moments, and the tensor that holds it for a layer's heads.
type moment struct {
	name  string
	shape []int
	field func(*Moments) *[]float32
}

func layerMoments(layer, heads, dim int) []moment {
	prefix := fmt.Sprintf("layers.%d.", layer)
	return []moment{
		{prefix + "mean", []int{heads, dim}, func(m *Moments) *[]float32 { return &m.Mean }},
		{prefix + "keys", []int{heads, dim, dim}, func(m *Moments) *[]float32 { return &m.Keys }},
		{prefix + "queries", []int{heads, dim, dim}, func(m *Moments) *[]float32 { return &m.Queries }},
	}
}

func centreMoments(layer, queryHeads, dim int) []moment {
	prefix := fmt.Sprintf("layers.%d.", layer)
	return []moment{
		{prefix + "centres", []int{queryHeads, dim}, func(m *Moments) *[]float32 { return &m.Centres }},
		{prefix + "lengths", []int{queryHeads, dim / 2}, func(m *Moments) *[]float32 { return &m.Lengths }},
	}
}

func floatTensor(shape []int, values []float32) safetensors.Tensor {
	data, _ := binary.Append(nil, binary.LittleEndian, values) // floats always have a size
	return safetensors.Tensor{DType: safetensors.F32, Shape: shape, Data: data}
}

func (c Calibration) tensors() (map[string]safetensors.Tensor, error) {
	tensors := map[string]safetensors.Tensor{versionTensor: floatTensor([]int{1}, []float32{CalibrationVersion})}
	for layer, heads := range c {
		if len(heads) == 0 {
			return nil, fmt.Errorf("the calibration has no heads in layer %d", layer)
		}
		dim := len(heads[0].Mean)
		for i := range heads {
			if err := heads[i].fits(dim); err != nil {
				return nil, fmt.Errorf("layer %d, KV head %d: %w", layer, i, err)
			}
		}
		moments := layerMoments(layer, len(heads), dim)
		if c.hasCentres() {
			moments = append(moments, centreMoments(layer, len(heads)*len(heads[0].Centres)/dim, dim)...)
		}
		for _, m := range moments {
			var values []float32
			for i := range heads {
				values = append(values, *m.field(&heads[i])...)
			}
			tensors[m.name] = floatTensor(m.shape, values)
		}
	}
	return tensors, nil
}

// Moments reads the calibration that the file names. It is nil if there is none.
func (f *File) Moments(layers []model.Attention) (Calibration, error) {
	if f.Calibration == "" {
		return nil, nil
	}
	c, err := ReadCalibration(f.calibrationPath(), layers)
	if at, written := f.at["calibration"]; written && err != nil {
		return nil, fmt.Errorf("%s: %w", at, err)
	}
	return c, err
}

func (f *File) calibrationPath() string {
	if _, written := f.at["calibration"]; !written || filepath.IsAbs(f.Calibration) {
		return f.Calibration
	}
	// A link to a plan leaves its moments beside the plan itself.
	return filepath.Join(filepath.Dir(atomicfile.Target(f.path)), f.Calibration)
}

// ReadCalibration reads a file of moments, which must be those of a model with these layers.
func ReadCalibration(path string, layers []model.Attention) (Calibration, error) {
	file, err := safetensors.OpenFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no calibration file %q; keep it beside its plan, or %s", path, recalibrate)
	}
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged, or is not a safetensors file; %s", path, recalibrate)
	}
	defer file.Close()

	c, err := readLayers(file, layers)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; %s", path, err, recalibrate)
	}
	return c, nil
}

func readLayers(file *safetensors.Checkpoint, layers []model.Attention) (Calibration, error) {
	version, err := readFloats(file, versionTensor, []int{1})
	if err != nil {
		return nil, errors.New("this is not a calibration file")
	}
	if version[0] != CalibrationVersion {
		return nil, fmt.Errorf("the calibration has version %v, and this Kerf reads version %d", version[0], CalibrationVersion)
	}
	moments := func(i int, layer model.Attention) []moment { return layerMoments(i, layer.KVHeads, layer.HeadDim) }
	if _, ok := file.Tensor(centreMoments(0, 0, 0)[0].name); ok {
		moments = func(i int, layer model.Attention) []moment {
			return append(layerMoments(i, layer.KVHeads, layer.HeadDim), centreMoments(i, layer.Heads, layer.HeadDim)...)
		}
	}
	if stored := (len(file.Names()) - 1) / len(moments(0, model.Attention{})); stored != len(layers) {
		return nil, fmt.Errorf("the calibration has %d layers, and the model %d", stored, len(layers))
	}
	c := make(Calibration, len(layers))
	for i, layer := range layers {
		c[i] = make([]Moments, layer.KVHeads)
		for _, m := range moments(i, layer) {
			values, err := readFloats(file, m.name, m.shape)
			if err != nil {
				return nil, err
			}
			size := len(values) / layer.KVHeads
			for head := range c[i] {
				*m.field(&c[i][head]) = values[head*size:][:size:size]
			}
		}
	}
	return c, nil
}

func readFloats(file *safetensors.Checkpoint, name string, shape []int) ([]float32, error) {
	tensor, ok := file.Tensor(name)
	if !ok {
		return nil, fmt.Errorf("tensor %s is missing", name)
	}
	if tensor.DType != safetensors.F32 || !slices.Equal(tensor.Shape, shape) {
		return nil, fmt.Errorf("tensor %s is %s %v, and the model needs F32 %v", name, tensor.DType, tensor.Shape, shape)
	}
	values := make([]float32, len(tensor.Data)/4)
	if _, err := binary.Decode(tensor.Data, binary.LittleEndian, values); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(values, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }) {
		return nil, fmt.Errorf("tensor %s holds a number that is not finite", name)
	}
	return values, nil
}

// addMaps maps the keys that need it and, with all, every head's that are compressed.
func (p *Plan) addMaps(layers []model.Attention, c Calibration, all bool) error {
	sameHeads := func(moments []Moments, layer model.Attention) bool { return len(moments) == layer.KVHeads }
	if !slices.EqualFunc(c, layers, sameHeads) {
		return errors.New("the calibration has other layers or KV heads than the model; " + recalibrate)
	}
	var workers sync.WaitGroup
	slots := make(chan struct{}, runtime.GOMAXPROCS(0))
	errs := make([][]error, len(layers))
	for layer, heads := range p.Heads {
		errs[layer] = make([]error, len(heads))
		for i := range heads {
			head := &heads[i]
			compressed := slices.ContainsFunc(head.Tiers, func(p Pair) bool { return p.Keys.Compressed() })
			if mapped := head.Coldest().Keys.Calibrated() || all && compressed; !mapped {
				continue
			}
			slots <- struct{}{}
			workers.Go(func() {
				defer func() { <-slots }()
				var err error
				if head.Map, err = NewKeyMap(&c[layer][i], head.Coldest().Keys, layers[layer]); err != nil {
					errs[layer][i] = fmt.Errorf("layer %d, KV head %d: %w", layer, i, err)
				}
			})
		}
	}
	workers.Wait()
	return cmp.Or(slices.Concat(errs...)...)
}
