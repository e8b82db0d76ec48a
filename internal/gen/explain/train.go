package explain

import (
	"fmt"
	"strings"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// Train describes one tensor train.
type Train struct {
	In  []int `json:"in"`
	Out []int `json:"out"`
	// Order lists the cores as they are contracted, counting from zero.
	Order []int `json:"order"`
	// Plain says that the train runs on the kernels of adapters, and has no packed bytes or tilings of its own.
	Plain       bool `json:"plain,omitempty"`
	PackedBytes int  `json:"packed_bytes,omitempty"`
	// Dense is the parameters of the whole matrix, which is also its multiply-adds for a row.
	Dense   int                  `json:"dense"`
	Ranks   []RankCost           `json:"ranks"`
	Tilings []kernel.TrainTiling `json:"tilings,omitempty"`
	Kernels []Launch             `json:"kernels,omitempty"`
	// Entry is the train as a spec writes it.
	Entry string `json:"-"`
}

// RankCost is a train's size at one rank, and its work for a row, with no padding and nothing done twice.
type RankCost struct {
	Rank         int `json:"rank"`
	Parameters   int `json:"parameters"`
	MultiplyAdds int `json:"multiply_adds"`
}

func describeTrain(m *kernel.Manifest, t *kernel.Train) Train {
	d := Train{
		In: t.In, Out: t.Out, Order: t.Order, Plain: t.Plain(), PackedBytes: int(t.Bytes()),
		Dense: intmath.Product(t.In) * intmath.Product(t.Out), Tilings: t.Tilings, Entry: t.String(),
	}
	if d.Plain {
		d.Order = []int{0, 1}
	}
	for _, rank := range t.Ranks {
		d.Ranks = append(d.Ranks, d.cost(rank))
	}
	for _, tiling := range t.Tilings {
		d.Kernels = append(d.Kernels, launches(m, tiling.Kernel)...)
	}
	return d
}

// cost applies each core once for every output digit before it and every input digit after it.
func (t *Train) cost(rank int) RankCost {
	cost, uses := RankCost{Rank: rank}, intmath.Product(t.In)
	for stage, core := range t.Order {
		values := t.In[core] * t.Out[core] * rank
		if stage > 0 && stage < len(t.Order)-1 {
			values *= rank
		}
		uses /= t.In[core]
		cost.Parameters += values
		cost.MultiplyAdds += values * uses
		uses *= t.Out[core]
	}
	return cost
}

func (t *Train) text() string {
	var order, tiles []string
	for _, core := range t.Order {
		order = append(order, fmt.Sprint(core))
	}
	for _, tiling := range t.Tilings {
		tiles = append(tiles, fmt.Sprint(tiling.Tiles))
	}
	facts := []string{
		fmt.Sprintf("dense\t%d inputs by %d outputs: %d weights", intmath.Product(t.In), intmath.Product(t.Out), t.Dense),
		"order\tcores " + strings.Join(order, ", "),
	}
	costs := []string{"rank\tparameters\tof dense\tmultiply-adds\tof dense"}
	for _, c := range t.Ranks {
		percent := func(count int) float64 { return 100 * float64(count) / float64(t.Dense) }
		costs = append(costs, fmt.Sprintf("%d\t%d\t%.2f%%\t%d\t%.2f%%", c.Rank, c.Parameters, percent(c.Parameters), c.MultiplyAdds, percent(c.MultiplyAdds)))
	}
	heading := "tensor train " + t.Entry + "\n"
	if t.Plain {
		return heading + table(append(facts, "plain\tit runs on the shrink and expand kernels")...) + table(costs...)
	}
	facts = append(facts, fmt.Sprintf("packed\t%d bytes", t.PackedBytes), "blocks\t"+strings.Join(tiles, " or ")+" for a row")
	return heading + table(facts...) + table(costs...) + launchTable(t.Kernels)
}
