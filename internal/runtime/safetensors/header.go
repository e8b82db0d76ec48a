package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000 // The format's own limit.
	metadataKey    = "__metadata__"
	lfsPrefix      = "version https://git-lfs"
)

// entry is a tensor as the header describes it. Offsets count from the end of the header.
type entry struct {
	DType   DType    `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets []uint64 `json:"data_offsets"`
}

// Parse returns the tensors of a whole file, as views of it.
func Parse(file []byte) (map[string]Tensor, error) {
	header, body, err := split(file)
	if err != nil {
		return nil, err
	}
	entries, err := parseEntries(header)
	if err != nil {
		return nil, err
	}
	names := slices.SortedFunc(maps.Keys(entries), func(a, b string) int {
		return cmp.Or(slices.Compare(entries[a].Offsets, entries[b].Offsets), cmp.Compare(a, b))
	})
	tensors := make(map[string]Tensor, len(entries))
	var previousEnd uint64
	for _, name := range names {
		e := entries[name]
		begin, end := e.Offsets[0], e.Offsets[1]
		if end > uint64(len(body)) {
			return nil, fmt.Errorf("the file is truncated: tensor %q ends at byte %d of the data, which has %d; delete it and download it again",
				name, end, len(body))
		}
		if begin < previousEnd {
			return nil, fmt.Errorf("tensor %q overlaps another", name)
		}
		tensor := Tensor{DType: e.DType, Shape: e.Shape, Data: body[begin:end:end]}
		if err := tensor.check(); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		tensors[name], previousEnd = tensor, end
	}
	return tensors, nil
}

func split(file []byte) (header, body []byte, err error) {
	if bytes.HasPrefix(file, []byte(lfsPrefix)) {
		return nil, nil, errors.New("this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder")
	}
	if len(file) < lengthBytes {
		return nil, nil, truncatedTo(len(file))
	}
	length, rest := binary.LittleEndian.Uint64(file), file[lengthBytes:]
	if length > maxHeaderBytes {
		return nil, nil, errors.New("this is not a safetensors file: it does not start with a header length")
	}
	if length > uint64(len(rest)) {
		return nil, nil, errors.New("the file is truncated inside its header; delete it and download it again")
	}
	return rest[:length], rest[length:], nil
}

func truncatedTo(bytes int) error {
	return fmt.Errorf("the file is truncated to %d bytes; delete it and download it again", bytes)
}

func parseEntries(header []byte) (map[string]entry, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(header, &fields); err != nil {
		return nil, fmt.Errorf("the safetensors header is damaged: %w", err)
	}
	delete(fields, metadataKey)
	entries := make(map[string]entry, len(fields))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		var e entry
		if err := json.Unmarshal(fields[name], &e); err != nil {
			return nil, fmt.Errorf("tensor %q has a damaged header entry: %w", name, err)
		}
		if len(e.Offsets) != 2 || e.Offsets[0] > e.Offsets[1] {
			return nil, fmt.Errorf("tensor %q: data_offsets %v is not a range", name, e.Offsets)
		}
		entries[name] = e
	}
	return entries, nil
}
