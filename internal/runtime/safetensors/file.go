package safetensors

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
