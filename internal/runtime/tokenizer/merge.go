package tokenizer

import (
	"cmp"
	"container/heap"
)

// merges maps a pair of neighbouring tokens to the token that replaces them.
type merges map[[2]int32]merge

type merge struct {
	rank, id int32
}

// apply merges tokens in place, lowest rank first and then leftmost, and returns how many remain.
// A SentencePiece-style word is a whole text, so this takes n log n steps and not n².
func (table merges) apply(ids []int32) int {
	if len(ids) < 2 {
		return len(ids)
	}
	links := make([]struct{ previous, next int }, len(ids))
	queue := make(candidates, 0, len(ids))
	mergeAt := func(left int) (merge, bool) {
		if left < 0 || links[left].next == len(ids) {
			return merge{}, false
		}
		m, ok := table[[2]int32{ids[left], ids[links[left].next]}]
		return m, ok
	}
	consider := func(left int) {
		if m, ok := mergeAt(left); ok {
			heap.Push(&queue, candidate{m, left})
		}
	}
	for i := range ids {
		links[i].previous, links[i].next = i-1, i+1
		consider(i)
	}
	for len(queue) > 0 {
		best := queue[0]
		heap.Pop(&queue)
		if m, ok := mergeAt(best.left); !ok || m.id != best.id {
			continue // One of its tokens has been merged since.
		}
		right := links[best.left].next
		after := links[right].next
		ids[best.left], ids[right] = best.id, noToken
		links[best.left].next = after
		if after < len(ids) {
			links[after].previous = best.left
		}
		consider(links[best.left].previous)
		consider(best.left)
	}
	count := 0
	for i := 0; i < len(ids); i = links[i].next {
		ids[count] = ids[i]
		count++
	}
	return count
}

type candidate struct {
	merge
	left int
}

// candidates is a heap whose first element is the next merge to try.
type candidates []candidate

func (c candidates) Len() int      { return len(c) }
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c candidates) Less(i, j int) bool {
	return cmp.Or(int(c[i].rank-c[j].rank), c[i].left-c[j].left) < 0
}
func (c *candidates) Push(x any) { *c = append(*c, x.(candidate)) }

// Pop returns nothing, which saves an allocation: the caller has read the first element already.
func (c *candidates) Pop() any {
	*c = (*c)[:len(*c)-1]
	return nil
}
