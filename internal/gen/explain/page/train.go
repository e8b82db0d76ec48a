package page

import (
	"fmt"

	"github.com/kerf/kerf/internal/gen/explain"
	"github.com/kerf/kerf/runtime/kernel"
)

type train struct {
	explain.Train
	// Cores are in the order in which they are packed. A plain train has none.
	Cores   []core
	Regions []explain.Region
}

type core struct {
	In, Out, Bytes int
	// Digits is the order of its values, the slowest first.
	Digits []string
}

var axisNames = [kernel.Axes]string{kernel.LeftBond: "left", kernel.OutputMode: "out", kernel.InputMode: "in", kernel.RightBond: "right"}

func newTrain(t *kernel.Train, summary explain.Train) train {
	drawn, offset := train{Train: summary}, 0
	for k, packed := range t.Cores {
		c := core{In: t.In[k], Out: t.Out[k], Bytes: 2 * packed.Values()}
		for _, d := range packed {
			if d.Count > 1 {
				c.Digits = append(c.Digits, fmt.Sprintf("%s %d×%d", axisNames[d.Axis], d.Count, d.Step))
			}
		}
		drawn.Cores = append(drawn.Cores, c)
		drawn.Regions = append(drawn.Regions, explain.Region{Offset: offset, Bytes: c.Bytes, Holds: fmt.Sprint("core ", k)})
		offset += c.Bytes
	}
	return drawn
}
