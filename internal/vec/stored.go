package vec

import "encoding/binary"

// A stored matrix is row-major groups, the last of a row padded. A group is its
// numbers, then its codes; with 4 bits, an even column has the low half of a byte.
const numbersBytes = 4

// StoredType returns the type of a checkpoint's affine codes with 4 or 8 bits.
func StoredType(bits int) DType {
	if bits == 4 {
		return Stored4
	}
	return Stored8
}

// StoredBits returns the width of a code in a stored type, and zero for any other.
func (t DType) StoredBits() int {
	switch t {
	case Stored4:
		return 4
	case Stored8:
		return 8
	}
	return 0
}

// GroupBytes returns the size of a group in a stored type.
func (t DType) GroupBytes() int { return numbersBytes + Group*t.StoredBits()/8 }

// StoreRow puts what Quantize made of a row in a stored matrix. The codes fill whole groups.
func (m Matrix) StoreRow(row int, codes []uint8, numbers []uint32) {
	data, size := m.Band(row, 1).Data, m.DType.GroupBytes()
	for g := range Groups(m.Cols) {
		binary.LittleEndian.PutUint32(data[g*size:], numbers[g])
		to, from := data[g*size:][numbersBytes:size], codes[g*Group:][:Group]
		if m.DType == Stored8 {
			copy(to, from)
			continue
		}
		for i := range to {
			to[i] = from[2*i] | from[2*i+1]<<4
		}
	}
}

// LoadRow undoes StoreRow.
func (m Matrix) LoadRow(row int, codes []uint8, numbers []uint32) {
	le, data, size := binary.LittleEndian, m.Band(row, 1).Data, m.DType.GroupBytes()
	for g := range Groups(m.Cols) {
		numbers[g] = le.Uint32(data[g*size:])
		from, to := data[g*size:][numbersBytes:size], codes[g*Group:][:Group]
		if m.DType == Stored8 {
			copy(to, from)
			continue
		}
		for i := range Group / 8 {
			le.PutUint64(to[8*i:], spreadNibbles(le.Uint32(from[4*i:])))
		}
	}
}

func spreadNibbles(word uint32) uint64 {
	x := uint64(word)
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	return (x | x<<4) & 0x0f0f0f0f0f0f0f0f
}
