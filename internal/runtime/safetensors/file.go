package safetensors

import "fmt"

// OpenFile maps one file, whatever its name.
func OpenFile(path string) (*Checkpoint, error) {
	c := &Checkpoint{}
	var err error
	if c.tensors, err = c.mapFile(path); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// Parse returns the tensors of a file that is in memory, as views of it.
func Parse(file []byte) (map[string]Tensor, error) {
	if len(file) < lengthBytes {
		return nil, fmt.Errorf("the file is truncated to %d bytes; delete it and download it again", len(file))
	}
	return parse(file)
}
