// Package codebook holds the constants of the compressed formats: codebooks
// fitted to a unit Gaussian, and the signs of the rotation.
//
// Fitting takes minutes and depends on the platform's rounding, so its result
// is committed as tables.json. The command in ./fit rewrites that file.
package codebook

import (
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/kerf/kerf/internal/half"
)

// Version is the version of the format of tables.json.
const Version = 1

// File is the content of tables.json.
type File struct {
	Version int     `json:"version"`
	Tables  []Table `json:"tables"`
}

// Table is one codebook.
type Table struct {
	IndexBits int `json:"index_bits"`
	Dims      int `json:"dims"`
	// BF16 holds the entries as little-endian bf16 values.
	BF16 []byte `json:"bf16"`
}

//go:embed tables.json
var tablesJSON []byte

var tables = sync.OnceValues(func() ([]Table, error) {
	var file File
	if err := json.Unmarshal(tablesJSON, &file); err != nil {
		return nil, fmt.Errorf("codebook tables: %w", err)
	}
	if file.Version != Version {
		return nil, fmt.Errorf("codebook tables have version %d, not %d", file.Version, Version)
	}
	return file.Tables, nil
})

// Entries returns the 1<<indexBits entries of a codebook, dims values each, in
// lexical order. Every value is exact in both f16 and bf16.
func Entries(indexBits, dims int) ([]float32, error) {
	all, err := tables()
	if err != nil {
		return nil, err
	}
	for _, t := range all {
		if t.IndexBits == indexBits && t.Dims == dims {
			return t.values(), nil
		}
	}
	return nil, fmt.Errorf("no codebook has %d-bit indices and %d dims", indexBits, dims)
}

func (t Table) values() []float32 {
	values := make([]float32, len(t.BF16)/2)
	for i := range values {
		values[i] = half.FromBF16(binary.LittleEndian.Uint16(t.BF16[2*i:]))
	}
	return values
}
