package sim

import "encoding/binary"

// wordWritten is the flags of four bytes that were all written.
const wordWritten = 0x01010101

// locate checks the bounds and alignment of an access to global memory.
func (w *warp) locate(lane int, verb string, address uint64, words int) (*allocation, int64) {
	a, offset := w.memory.find(address, int64(4*words))
	if a == nil {
		w.fail(lane, "out-of-bounds %s of %d bytes %s", verb, 4*words, w.memory.describe(address))
	}
	if address&uint64(4*words-1) != 0 {
		w.fail(lane, "misaligned %s of %d bytes %s", verb, 4*words, w.memory.describe(address))
	}
	return a, offset
}

func (w *warp) readGlobal(lane int, address uint64, into []uint32) {
	a, offset := w.locate(lane, "read", address, len(into))
	if w.early>>lane&1 != 0 && a.busyUntil > w.memory.hostAccesses {
		w.fail(lane, "read before AwaitEarlier %s, which a kernel writes", w.memory.describe(address))
	}
	c, at := a.chunks[uint64(offset)/chunkBytes], int(uint64(offset)%chunkBytes)
	for i := range into {
		if c == nil || binary.LittleEndian.Uint32(c.written[at+4*i:]) != wordWritten {
			w.fail(lane, "uninitialised read %s", w.memory.describe(address+uint64(4*i)))
		}
		into[i] = binary.LittleEndian.Uint32(c.data[at+4*i:])
	}
}

func load(words int) warpOp {
	return func(w *warp, in *instr) {
		var got [4]uint32
		address := w.longIn(in, 0)
		for m := w.mask; m != 0; m &= m - 1 {
			lane := lowest(m)
			w.readGlobal(lane, address.get(lane)+uint64(in.imm), got[:words])
			for i, x := range got[:words] {
				w.out(in, i)[lane] = x
			}
		}
	}
}

func (w *warp) writeGlobal(lane int, address uint64, words []uint32) {
	a, offset := w.locate(lane, "write", address, len(words))
	if a.readOnly {
		w.fail(lane, "write to a read-only table")
	}
	if w.early>>lane&1 != 0 {
		w.fail(lane, "write before AwaitEarlier %s", w.memory.describe(address))
	}
	a.busyUntil = w.memory.hostAccesses + 1
	c, at := a.writable(offset), int(offset%chunkBytes)
	for i, x := range words {
		binary.LittleEndian.PutUint32(c.data[at+4*i:], x)
		binary.LittleEndian.PutUint32(c.written[at+4*i:], wordWritten)
	}
}

func store(words int) warpOp {
	return func(w *warp, in *instr) {
		var data [4]uint32
		address := w.longIn(in, 0)
		for m := w.mask; m != 0; m &= m - 1 {
			lane := lowest(m)
			for i := range words {
				data[i] = w.in(in, 2+i)[lane]
			}
			w.writeGlobal(lane, address.get(lane)+uint64(in.imm), data[:words])
		}
	}
}

func atomicAdd(w *warp, in *instr) {
	var x [1]uint32
	for m := w.mask; m != 0; m &= m - 1 {
		lane := lowest(m)
		address := w.longIn(in, 0).get(lane) + uint64(in.imm)
		w.readGlobal(lane, address, x[:])
		w.out(in, 0)[lane], x[0] = x[0], x[0]+w.in(in, 2)[lane]
		w.writeGlobal(lane, address, x[:])
	}
}

func awaitEarlier(w *warp, _ *instr) { w.early, w.awaited = w.early&^w.mask, true }
