package check

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// shortlist is one job of that kernel, for one KV head.
type shortlist struct {
	scores []float64
	// kept is the candidates that it should have listed.
	kept []int
}

// arguments names those of a launch.
func (s *subject) arguments(name string, args []uint64) map[string]int64 {
	named := map[string]int64{}
	for i, param := range s.lib.Kernel(name).Params {
		named[param.Name] = int64(args[i])
	}
	return named
}

func readWords[T int32 | float32](dev kernel.Device, from int64, count int) ([]T, error) {
	words, data := make([]T, count), make([]byte, 4*count)
	err := dev.Read(data, kernel.Ptr(from))
	_, decoding := binary.Decode(data, binary.LittleEndian, words)
	return words, errors.Join(err, decoding)
}

// checkShortlists holds a launch to the scores that it read, and adds its jobs to t.shortlists by KV head.
func (t *trial) checkShortlists(grid kernel.Grid, args []uint64) error {
	const jobWords = 8
	named := t.arguments(t.entry.Sparse.Shortlist, args)
	jobs, err := readWords[int32](t.dev, named["jobs"], jobWords*grid.X)
	for head := range int64(grid.Y) {
		lists := make([]shortlist, grid.X)
		for i := range lists {
			if job := jobs[i*jobWords:]; job[3] > 0 && err == nil {
				lists[i], err = t.checkShortlist(named, head, job)
			}
		}
		t.shortlists = append(t.shortlists, lists)
	}
	return err
}

func (t *trial) checkShortlist(named map[string]int64, head int64, job []int32) (shortlist, error) {
	count, wanted, table := int(job[1]), int(job[3]), int64(job[4])
	scores, err := readWords[float32](t.dev, named["scores"]+4*(head*named["score_step"]+int64(job[0])), count)
	if err != nil {
		return shortlist{}, err
	}
	list, names := shortlist{scores: multiple(1, scores), kept: make([]int, count)}, make([]int32, count)
	for i := range count {
		list.kept[i], names[i] = i, int32(i)
	}
	slices.SortStableFunc(list.kept, func(x, y int) int { return cmp.Compare(scores[y], scores[x]) })
	list.kept = slices.Sorted(slices.Values(list.kept[:wanted]))
	if table >= 0 {
		if names, err = readWords[int32](t.dev, named["tables"]+4*table, count); err != nil {
			return list, err
		}
	}
	picks, err := readWords[int32](t.dev, named["picks"]+4*(head*named["pick_step"]+int64(job[2])), wanted)
	if slices.EqualFunc(picks, list.kept, func(pick int32, i int) bool { return pick == names[i] }) {
		t.book.add(Result{Kernel: t.entry.Sparse.Shortlist, OK: true})
	} else {
		t.book.fail(t.entry.Sparse.Shortlist, t.describe("the picks of KV head %d are not the best %d of %d", head, wanted, count))
	}
	return list, err
}
