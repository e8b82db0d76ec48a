package prefix

import (
	"hash/maphash"
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// none is no node, page or slot.
const none = pages.None

// node is a full page of tokens after those of its parent. It has no pointers, so that
// the garbage collector need not look at a million of them.
type node struct {
	key key
	// score is never below that of a child, once no sequence holds the node.
	score int64
	forms [pages.MaxPools]form
	// child is the first of a list that next and previous link.
	parent, child, next, previous int32
	// chain is the next node in its bucket, or in the free list.
	chain int32
	// depth is its page number.
	depth int32
	// users and pins count the running sequences and the pins whose paths include it.
	users, pins int32
	// hits counts the later requests that had it too, up to 255.
	hits         uint8
	reused, live bool
}

// form is where a node's page of one pool is: on the device, in a host slot, or neither.
type form struct {
	page, slot int32
	// snapshot marks a young page that is worth keeping.
	snapshot bool
}

var absent = form{page: none, slot: none}

func (f *form) present() bool { return f.page != none || f.slot != none }

func (n *node) form(pool int) *form { return &n.forms[pool-pages.FirstPool] }

func (n *node) held() bool { return n.users > 0 || n.pins > 0 }

// tree stores nodes and finds them by key. Unlike a map, it allocates nothing as they come and go.
type tree struct {
	nodes   []node
	free    int32
	live    int
	buckets []int32
	seed    maphash.Seed
}

// newTree has room for size nodes, and grows if it must.
func newTree(size int) tree {
	return tree{nodes: make([]node, 0, size), free: none, buckets: nones(1 << bits.Len(uint(size))), seed: maphash.MakeSeed()}
}

// reserve makes room for more nodes.
func (t *tree) reserve(more int) {
	if t.live+more <= cap(t.nodes) {
		return
	}
	t.nodes = slices.Grow(t.nodes, t.live+more-len(t.nodes))
	t.buckets = nones(1 << bits.Len(uint(cap(t.nodes))))
	for id := range t.nodes {
		if n := &t.nodes[id]; n.live {
			bucket := t.bucket(&n.key)
			n.chain, *bucket = *bucket, int32(id)
		}
	}
}

func nones(count int) []int32 {
	all := make([]int32, count)
	for i := range all {
		all[i] = none
	}
	return all
}

// at returns a node, valid until the next add.
func (t *tree) at(id int32) *node { return &t.nodes[id] }

// bucket hashes again with a secret, since clients could search for keys that share their first bits.
func (t *tree) bucket(k *key) *int32 {
	return &t.buckets[maphash.Bytes(t.seed, k[:])&uint64(len(t.buckets)-1)]
}

func (t *tree) find(k *key) int32 {
	id := *t.bucket(k)
	for id != none && t.nodes[id].key != *k {
		id = t.nodes[id].chain
	}
	return id
}

func (t *tree) add(k *key, parent int32) int32 {
	id := t.free
	if id == none {
		id, t.nodes = int32(len(t.nodes)), append(t.nodes, node{})
	} else {
		t.free = t.nodes[id].chain
	}
	n, bucket := t.at(id), t.bucket(k)
	*n = node{key: *k, parent: parent, child: none, next: none, previous: none, chain: *bucket, live: true}
	*bucket = id
	t.live++
	for i := range n.forms {
		n.forms[i] = absent
	}
	if parent != none {
		p := t.at(parent)
		n.depth, n.next, p.child = p.depth+1, p.child, id
		if n.next != none {
			t.at(n.next).previous = id
		}
	}
	return id
}

// remove takes out a leaf.
func (t *tree) remove(id int32) {
	n := t.at(id)
	if n.next != none {
		t.at(n.next).previous = n.previous
	}
	if n.previous != none {
		t.at(n.previous).next = n.next
	} else if n.parent != none {
		t.at(n.parent).child = n.next
	}
	link := t.bucket(&n.key)
	for *link != id {
		link = &t.at(*link).chain
	}
	*link = n.chain
	n.live, n.chain, t.free = false, t.free, id
	t.live--
}
