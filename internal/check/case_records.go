package check

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// list is an output of records of i32.
type list struct {
	guarded
	words int
}

func (c *testCase) list(records, words int) list { return list{c.output(4 * records * words), words} }

func (c *testCase) records(l list) [][]int {
	var words []int
	for word := range slices.Chunk(c.read(l.guarded), 4) {
		words = append(words, int(int32(binary.LittleEndian.Uint32(word))))
	}
	return slices.Collect(slices.Chunk(words, l.words))
}

// expect fails the case unless two lists of numbers are equal.
func (c *testCase) expect(what string, index int, got []int, want ...int) {
	if c.err == nil && !slices.Equal(got, want) {
		c.err = fmt.Errorf("%s %d is %v, not %v", what, index, got[:min(len(got), 12)], want[:min(len(want), 12)])
	}
}

// require fails the case unless a record is sound, and reports whether the case can go on.
func (c *testCase) require(sound bool, what string, index int) bool {
	if c.err == nil && !sound {
		c.err = fmt.Errorf("%s %d is out of place", what, index)
	}
	return c.err == nil
}
