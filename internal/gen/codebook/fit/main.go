// Command fit fits every codebook to a unit Gaussian and writes the tables:
//
//	go run ./internal/gen/codebook/fit -o internal/gen/codebook/tables.json
//
// New tables change what stored pages mean, and every generated kernel with them.
package main

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"log"
	"slices"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/gen/codebook"
	"github.com/kerf/kerf/internal/half"
)

func main() {
	out := flag.String("o", "tables.json", "the file to write")
	rounds := flag.Int("rounds", 300, "Lloyd iterations for each batch size")
	flag.Parse()
	log.SetFlags(0)

	file := codebook.File{Version: codebook.Version}
	for bits := 1; bits <= 4; bits++ {
		file.Tables = append(file.Tables, table(bits, 1, lloydMax(1<<bits)))
	}
	for _, dims := range []int{2, 4} {
		for bits := dims; bits <= 8; bits++ {
			entries, mse := fitVectors(1<<bits, dims, *rounds)
			log.Printf("%d dims, %d-bit indices: squared error %.5f per value", dims, bits, mse)
			file.Tables = append(file.Tables, table(bits, dims, entries))
		}
	}
	data, err := json.MarshalIndent(file, "", " ")
	if err != nil {
		log.Fatal(err)
	}
	if err := atomicfile.Write(*out, append(data, '\n')); err != nil {
		log.Fatal(err)
	}
}

func table(indexBits, dims int, entries []point) codebook.Table {
	for i := range entries {
		for d, x := range entries[i] {
			entries[i][d] = roundToBoth(x)
		}
	}
	slices.SortFunc(entries, func(a, b point) int { return slices.Compare(a[:], b[:]) })
	t := codebook.Table{IndexBits: indexBits, Dims: dims}
	for _, entry := range entries {
		for _, x := range entry[:dims] {
			t.BF16 = binary.LittleEndian.AppendUint16(t.BF16, half.BF16(float32(x)))
		}
	}
	return t
}

// roundToBoth rounds to bf16, which is exact in f16 too unless it is subnormal there.
func roundToBoth(x float64) float64 {
	const leastNormalF16 = 1.0 / (1 << 14)
	if x > -leastNormalF16 && x < leastNormalF16 {
		return 0
	}
	return float64(half.FromBF16(half.BF16(float32(x))))
}
