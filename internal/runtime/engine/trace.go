package engine

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// TraceVersion is the version of a trace's lines.
const TraceVersion = 1

// StepTrace is what one step read and held.
type StepTrace struct {
	Version   int `json:"version"`
	Step      int `json:"step"`
	Sequences int `json:"sequences"`
	Rows      int `json:"rows"`
	// Formats is by name, or KEYS/VALUES. Exact pages count as f16 or bf16.
	Formats map[string]Traffic `json:"formats"`
}

// Traffic counts pages of one KV head in one layer. A page is read once for each
// sequence that sees any of its tokens. Those held are counted during the step.
type Traffic struct {
	PagesRead     int64 `json:"pages_read"`
	BytesRead     int64 `json:"bytes_read"`
	ResidentPages int64 `json:"resident_pages"`
	ResidentBytes int64 `json:"resident_bytes"`
}

// Trace has record called after every later step. An error from it ends the run.
func (e *Engine) Trace(record func(StepTrace) error) {
	f, steps := e.model.footprint(), 0
	e.pipeline.afterStep = func(step *batch.Step, held pages.Counts) error {
		steps++
		return record(StepTrace{
			Version: TraceVersion, Step: steps - 1, Sequences: len(step.Chunks), Rows: step.Rows(),
			Formats: f.traffic(step, held),
		})
	}
}

func (f *footprint) traffic(step *batch.Step, held pages.Counts) map[string]Traffic {
	formats := map[string]Traffic{}
	for _, s := range f.shares {
		var read, summaries int64
		for i := range step.Chunks {
			c := &step.Chunks[i]
			read += inPool(f.geometry.Read(c.Start, len(c.Tokens), s.window), s.tier)
			if first, end := f.sparsity.Old(f.geometry, c.Start); c.Picks > 0 && s.summaryBytes > 0 {
				if read -= int64(end - first - c.Picks); c.Rule == pages.Scored {
					summaries += int64(end - first)
				}
			}
		}
		t, resident := formats[s.format], inPool(held, s.pool)
		t.PagesRead += read * s.heads
		t.BytesRead += read*s.bytes + (summaries-read)*s.heads*int64(s.summaryBytes)
		t.ResidentPages += resident * s.heads
		t.ResidentBytes += resident * s.bytes
		formats[s.format] = t
	}
	return formats
}
