package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/batch"
)

// eachReplica does a stage of the start for all at once.
func (e *Engine) eachReplica(stage func(*Engine) error) error {
	if len(e.replicas) == 1 {
		return stage(e)
	}
	var all errgroup.Group
	for _, replica := range e.replicas {
		all.Go(func() error { return stage(replica) })
	}
	return all.Wait()
}

// deal gives each request, in order, to the replica that has the fewest tokens to do so far.
func (e *Engine) deal(requests []batch.Request) [][]int {
	hands, tokens := make([][]int, len(e.replicas)), make([]int, len(e.replicas))
	for i := range requests {
		least := slices.Index(tokens, slices.Min(tokens))
		hands[least] = append(hands[least], i)
		tokens[least] += requests[i].Longest(e.Limits.Context)
	}
	return hands
}

// generateOnAll calls emit for one replica at a time. Its stats have the time of the slowest.
func (e *Engine) generateOnAll(ctx context.Context, requests []batch.Request, emit func(batch.Event) error) (total Stats, err error) {
	var turn sync.Mutex
	var refusal error
	all, ctx := errgroup.WithContext(ctx)
	for replica, hand := range e.deal(requests) {
		all.Go(func() error {
			stats, err := e.replicas[replica].generateHand(ctx, requests, hand, func(event batch.Event) error {
				turn.Lock()
				defer turn.Unlock()
				if event.ID = hand[event.ID]; refusal == nil {
					refusal = emit(event)
				}
				return refusal
			})
			if own, ok := errors.AsType[*RequestError](err); ok {
				err = &RequestError{Index: hand[own.Index], Err: own.Err}
			}
			turn.Lock()
			defer turn.Unlock()
			total.add(stats)
			return err
		})
	}
	err = all.Wait()
	return total, err
}

// generateHand runs some of the requests, each with this replica's lease of its adapter.
func (e *Engine) generateHand(ctx context.Context, requests []batch.Request, hand []int, emit func(batch.Event) error) (Stats, error) {
	own := make([]batch.Request, len(hand))
	for i, index := range hand {
		own[i] = requests[index]
		if first, ok := own[i].Adapter.(*adapter.Lease); ok {
			lease, err := e.Adapters.Use(ctx, first.Name())
			if err != nil {
				return Stats{}, &RequestError{Index: i, Err: err}
			}
			defer lease.Release()
			own[i].Adapter = lease
		}
	}
	return e.generate(ctx, own, emit)
}

func (s *Stats) add(other Stats) {
	s.PromptTokens, s.Tokens, s.Preemptions = s.PromptTokens+other.PromptTokens, s.Tokens+other.Tokens, s.Preemptions+other.Preemptions
	s.Prefill, s.Decode = s.Prefill.beside(other.Prefill), s.Decode.beside(other.Decode)
}

func (w Work) beside(other Work) Work {
	return Work{Rows: w.Rows + other.Rows, Time: max(w.Time, other.Time)}
}

// Stats covers all replicas, and never waits for a step. Counts are summed, and CacheUsage is the mean.
func (s *Service) Stats() ServiceStats {
	all := s.stats()
	for _, replica := range s.replicas[1:] {
		all.add(replica.stats())
	}
	all.CacheUsage /= float64(len(s.replicas))
	return all
}

func (s *ServiceStats) add(o ServiceStats) {
	for to, count := range map[*int]int{
		&s.Running: o.Running, &s.Waiting: o.Waiting, &s.Pages: o.Pages, &s.HostPages: o.HostPages,
		&s.PagesInUse: o.PagesInUse, &s.PagesCached: o.PagesCached, &s.HostPagesCached: o.HostPagesCached, &s.PagesPinned: o.PagesPinned,
	} {
		*to += count
	}
	for to, count := range map[*int64]int64{
		&s.Preemptions: o.Preemptions, &s.PrefixQueries: o.PrefixQueries, &s.PrefixHits: o.PrefixHits,
		&s.PromptTokens: o.PromptTokens, &s.GeneratedTokens: o.GeneratedTokens, &s.Spills: o.Spills, &s.Restores: o.Restores,
	} {
		*to += count
	}
	for rank, tokens := range o.TokensByRank {
		s.TokensByRank[rank] += tokens
	}
	for format, r := range o.Resident {
		s.Resident[format] = Resident{Device: s.Resident[format].Device + r.Device, Host: s.Resident[format].Host + r.Host}
	}
	s.CacheUsage, s.Hot, s.RankPressure = s.CacheUsage+o.CacheUsage, s.Hot || o.Hot, max(s.RankPressure, o.RankPressure)
}
