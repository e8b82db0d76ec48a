package engine

// fairQueue counts the requests that wait for their first step.
type fairQueue struct {
	// places never changes.
	places   int
	taken    int
	byTenant map[string]int
}

// share is the most places that a tenant may have while others have so many. A named
// one leaves half, so that a newcomer finds room however hard the rest press.
func (q *fairQueue) share(tenant string, others int) int {
	room := q.places - others
	if tenant == "" {
		return room
	}
	return room - room/2
}

// enter takes places for a tenant, all or none.
func (q *fairQueue) enter(tenant string, count int) bool {
	own := q.byTenant[tenant]
	if own+count > q.share(tenant, q.taken-own) {
		return false
	}
	q.byTenant[tenant], q.taken = own+count, q.taken+count
	return true
}

// leave does nothing once the service has ended and emptied the queue.
func (q *fairQueue) leave(tenant string) {
	if q.byTenant == nil {
		return
	}
	q.taken--
	if q.byTenant[tenant]--; q.byTenant[tenant] == 0 {
		delete(q.byTenant, tenant)
	}
}
