package shard

import (
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/model"
)

// preparedAdapter has each rank's shard.
type preparedAdapter []backend.PreparedAdapter

func (g *group) PrepareAdapter(whole *model.Adapter) (backend.PreparedAdapter, error) {
	if err := whole.Fits(g.shape, g.slotRank); err != nil {
		return nil, err
	}
	var all preparedAdapter
	for i, rank := range g.ranks {
		prepared, err := rank.PrepareAdapter(Part{g.split, i}.Adapter(g.shape, whole))
		if err != nil {
			return nil, err
		}
		all = append(all, prepared)
	}
	return all, nil
}

func (a preparedAdapter) Bytes() (total int64) {
	for _, part := range a {
		total += part.Bytes()
	}
	return total
}

// Activate goes rank by rank. Every rank has all steps so far queued, so none waits for a later call.
func (a preparedAdapter) Activate(slot int) error {
	for _, part := range a {
		if err := part.Activate(slot); err != nil {
			return err
		}
	}
	return nil
}
