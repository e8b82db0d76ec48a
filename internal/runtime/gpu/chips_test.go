package gpu_test

import (
	"math"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/runtime/kernel"
)

// consumerGPU has no warpgroups, and too little shared memory for the tuned matmuls.
type consumerGPU struct{ kernel.Device }

func newConsumerGPU(t *testing.T) kernel.Device {
	return consumerGPU{sim.New(compiled(t).ir, sim.Options{Capability: 86})}
}

func (d consumerGPU) Info() kernel.DeviceInfo {
	info := d.Device.Info()
	info.SharedBytes = 99 << 10
	return info
}

func TestQuantisedStepsMatchTheCPUOnAConsumerGPU(t *testing.T) {
	config := withWeights(tinyConfig(t, "f16"))
	config.WeightFormat = compiled(t).lib.Format("int4")
	worst, same, draws := runScript(t, config, openGPU(t, newConsumerGPU(t), config), openCPU(t, config))
	if math.IsNaN(worst) || worst > 0.04 || same < draws*3/4 {
		t.Errorf("%d of %d tokens are the same; scores differ by up to %.4f", same, draws, worst)
	}
}

// Token 0 also fills the rows that pad a step.
func TestRowsOfNaNLeaveTheOthersAlone(t *testing.T) {
	for name, dev := range map[string]kernel.Device{"sm_86": newConsumerGPU(t), "sm_90": newDevice(t, 0)} {
		config := withWeights(tinyConfig(t, "f16"))
		table := &config.Weights.Embedding
		table.Data = slices.Clone(table.Data)
		copy(table.Data, []byte{0xff, 0xff})
		b, start := openGPU(t, dev, config), 0
		for _, count := range []int{3, 1} {
			step := batch.Step{Chunks: []batch.Chunk{chunk(config, 0, start, count), chunk(config, 1, start, count), chunk(config, 2, start, count)}}
			for i := range count {
				step.Chunks[0].Tokens[i], step.Chunks[2].Tokens[i] = 7, 7
			}
			drawn := mustStep(t, b, &step)
			if gap := math.Abs(float64(drawn[0].LogProb - drawn[2].LogProb)); math.IsNaN(gap) || gap > 0.01 || !math.IsNaN(float64(drawn[1].LogProb)) {
				t.Errorf("%s, %d tokens each: log-probabilities %v, %v and %v; want NaN between two alike", name, count, drawn[0].LogProb, drawn[1].LogProb, drawn[2].LogProb)
			}
			start += count
		}
	}
}
