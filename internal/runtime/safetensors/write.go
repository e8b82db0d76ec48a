package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/kerf/kerf/internal/atomicfile"
)

// Write saves tensors as one file, atomically. The same tensors always give the same bytes.
func Write(path string, tensors map[string]Tensor) error {
	// Wide elements go first, so that every tensor is aligned with no gaps, which the format forbids.
	names := slices.SortedFunc(maps.Keys(tensors), func(a, b string) int {
		return cmp.Or(cmp.Compare(elementBits[tensors[b].DType], elementBits[tensors[a].DType]), cmp.Compare(a, b))
	})
	header, err := encodeHeader(names, tensors)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return atomicfile.WriteFunc(path, func(w io.Writer) error {
		if _, err := w.Write(header); err != nil {
			return err
		}
		for _, name := range names {
			if _, err := w.Write(tensors[name].Data); err != nil {
				return err
			}
		}
		return nil
	})
}

// encodeHeader returns all that precedes the data: the length, the JSON and its padding.
func encodeHeader(names []string, tensors map[string]Tensor) ([]byte, error) {
	fields := map[string]any{metadataKey: map[string]string{"format": "pt"}} // transformers looks for this.
	var offset uint64
	for _, name := range names {
		tensor := tensors[name]
		if name == metadataKey {
			return nil, fmt.Errorf("the tensor name %q is reserved", name)
		}
		if err := tensor.check(); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		end := offset + uint64(len(tensor.Data))
		shape := append([]int{}, tensor.Shape...) // A scalar's shape is [], not null.
		fields[name] = entry{DType: tensor.DType, Shape: shape, Offsets: []uint64{offset, end}}
		offset = end
	}
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	for len(text)%lengthBytes != 0 {
		text = append(text, ' ')
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), nil
}
