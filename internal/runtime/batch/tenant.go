package batch

import (
	"container/list"
	"slices"

	"github.com/kerf/kerf/internal/runtime/prefix"
)

// tenant exists while it has requests under way.
type tenant struct {
	prefix.Owner
	requests int
	// waiting is in order of arrival.
	waiting list.List
	// prefilling is the running sequence that has tokens left over from earlier steps, or nil.
	prefilling *sequence
	// charged sums that of its running sequences.
	charged int
	// served is the clock's time until which its rows are paid for, and turn orders equals.
	served, turn int64

	// In the step being planned, candidate is the next to admit, and done says that it gets no more rows.
	candidate *list.Element
	done      bool
}

// pages returns what the tenant's running sequences hold, counting shared pages once.
func (t *tenant) pages() int { return t.charged - t.Shared }

func (t *tenant) requeue(s *sequence) {
	for e := t.waiting.Front(); e != nil; e = e.Next() {
		if e.Value.(*sequence).arrival > s.arrival {
			s.queued = t.waiting.InsertBefore(s, e)
			return
		}
	}
	s.queued = t.waiting.PushBack(s)
}

func (s *sequence) charge(pages int) {
	s.tenant.charged += pages - s.charged
	s.charged = pages
}

// tenants is a fair queue. Its clock counts the rows that each tenant would have had
// with equal shares. One that has had more waits for the others. One that has had
// fewer goes first, but can save up no more than credit. A new one starts level with the clock.
type tenants struct {
	byName               map[string]*tenant
	all                  []*tenant
	clock, credit, turns int64
}

func (q *tenants) join(name string) *tenant {
	t := q.byName[name]
	if t == nil {
		q.turns++
		t = &tenant{Owner: prefix.Owner{Name: name}, served: q.clock, turn: q.turns}
		q.byName[name], q.all = t, append(q.all, t)
	}
	t.requests++
	return t
}

func (q *tenants) leave(t *tenant) {
	if t.requests--; t.requests == 0 {
		delete(q.byName, t.Name)
		i := slices.Index(q.all, t)
		q.all = slices.Delete(q.all, i, i+1)
	}
}

func (q *tenants) waiting() (sum int) {
	for _, t := range q.all {
		sum += t.waiting.Len()
	}
	return sum
}

func (q *tenants) due(t *tenant) int64 { return max(t.served, q.clock-q.credit) }

// next returns the tenant whose turn it is among those with prefill to do, or nil.
func (q *tenants) next(admitting bool) (next *tenant) {
	for _, t := range q.all {
		if t.done || t.prefilling == nil && (!admitting || t.candidate == nil) {
			continue
		}
		if next == nil || q.due(t) < q.due(next) || q.due(t) == q.due(next) && t.turn < next.turn {
			next = t
		}
	}
	return next
}

// take starts a tenant's turn. Rows that nobody else could use leave it no debt.
func (q *tenants) take(t *tenant) {
	q.turns++
	t.turn, q.clock = q.turns, max(q.clock, t.served)
}

func (q *tenants) serve(t *tenant, rows int) { t.served = q.due(t) + int64(rows) }

// advance moves the clock past a step.
func (q *tenants) advance(rows int) {
	if rows > 0 {
		q.clock += int64((rows + len(q.all) - 1) / len(q.all))
	}
}
