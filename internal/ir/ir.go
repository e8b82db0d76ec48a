// Package ir defines lane IR: typed SSA with structured loops and branches, in
// which one op is about one instruction of one GPU thread.
package ir

// WarpLanes is the number of threads in a warp.
const WarpLanes = 32

// Type is the type of a value. Two packed 16-bit floats travel as an I32, and
// so does a byte offset into the block's shared memory.
type Type uint8

// The types.
const (
	Pred Type = iota + 1
	I32
	I64
	F32
	Ptr // an address in global memory
)

func (t Type) String() string {
	return [...]string{"invalid", "pred", "i32", "i64", "f32", "ptr"}[t]
}

// Value is a parameter, a result or a constant.
type Value struct {
	// ID is unique in the kernel and below Kernel.Values. Constants have none.
	ID   int
	Type Type
	// Name is a hint for printers; it may be empty and need not be unique.
	Name  string
	Const bool
	// Bits holds a constant, zero-extended.
	Bits uint64
}

// Instr is one op applied to values.
//
// For takes (start, end, step, initial values…) and runs Body, whose
// parameters are (index, carried values…), while index < end as signed
// integers. Body yields the next carried values, and the results are the last.
//
// If takes a condition and has the results that Body or Else yields. Else is
// never nil.
type Instr struct {
	Op      Op
	Args    []*Value
	Results []*Value
	// Imm is a memory op's byte offset, or the immediate that the op names.
	Imm        int
	Body, Else *Block
	// Text is the remark of a Note.
	Text string
}

// Block is a run of instructions. It sees the values of the blocks around it.
type Block struct {
	Params []*Value
	Instrs []*Instr
	Yield  []*Value
}

// Walk visits every instruction, each before the blocks that it holds.
func (b *Block) Walk(visit func(*Instr)) {
	for _, in := range b.Instrs {
		visit(in)
		for _, inner := range in.Blocks() {
			inner.Walk(visit)
		}
	}
}

// Blocks returns the blocks that the instruction holds.
func (in *Instr) Blocks() []*Block {
	switch in.Op {
	case For:
		return []*Block{in.Body}
	case If:
		return []*Block{in.Body, in.Else}
	}
	return nil
}

// Param is a kernel parameter. Its name is that of its value, in snake case.
type Param struct {
	*Value
	// Doc completes a sentence that starts with the parameter's name.
	Doc string
}

// Table is read-only data in global memory, aligned to 16 bytes.
type Table struct {
	Name  string
	Words []uint32
}

// Kernel is one entry point, run by one-dimensional blocks of whole warps.
type Kernel struct {
	Name string
	// Family groups the kernels with the same parameters, in snake case.
	Family string
	// Doc says what the family does and how its grid is laid out.
	Doc     string
	Params  []Param
	Threads int
	// MinBlocks is how many blocks must fit on a multiprocessor; it caps registers.
	MinBlocks int
	// SharedBytes is the size of the block's dynamic shared memory.
	SharedBytes int
	// Constants are the tile sizes that a launcher needs to compute a grid.
	Constants map[string]int
	Tables    []Table
	Body      *Block
	// Values is one more than the highest ID.
	Values int
}
