package engine

import (
	"errors"
	"math"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
)

// A page of one layer has 16 tokens of one KV head, and 4 KiB.
func windowOptions(t *testing.T, windows ...int) Options {
	t.Helper()
	options := cpuOptions(t)
	config, err := model.ReadConfig(options.Model)
	if err != nil {
		t.Fatal(err)
	}
	config.Shape.Layers, config.Shape.Windows = len(windows), windows
	options.Config, options.KV, options.Limits = config, "f16", batch.Limits{Rows: 32, Context: 512}
	return options
}

func TestOnlyLayersWithoutAWindowGrow(t *testing.T) {
	for full, windows := range [][]int{{32, 32}, {32, 0, 32}} {
		r := request(40, 300)
		e := mustStart(t, windowOptions(t, windows...), r)
		tokens := 0
		for _, step := range generate(t, e, r).Trace {
			tokens += step.Rows
			all := (tokens + 15) / 16
			if got, want := step.Formats["f16"].ResidentPages, int64(2*min(all, 3)+full*all); got != want {
				t.Errorf("windows %v: %d pages are resident with %d tokens, want %d", windows, got, tokens, want)
			}
		}
		if tokens != 339 {
			t.Errorf("%d tokens were traced", tokens)
		}
		if got, want := e.model.Usage(320).ResidentBits, 16*float64(2*2+full*20)/float64(len(windows)*20); math.Abs(got-want) > 1e-9 {
			t.Errorf("windows %v: %v resident bits, want %v", windows, got, want)
		}
	}
}

func TestARequestIsRefusedOnlyIfItsWindowsAndOtherPagesDoNotFit(t *testing.T) {
	for full, windows := range [][]int{{32, 32}, {32, 0, 32}} {
		options, r := windowOptions(t, windows...), request(400, 17)
		options.KVMemory = int64(2*3+full*26) * 4096
		if events := generate(t, mustStart(t, options, r), r).Events[0]; len(events) != 17 {
			t.Errorf("windows %v: %d tokens were drawn", windows, len(events))
		}
		options.KVMemory--
		if _, err := start(t, options, r); !errors.Is(err, batch.ErrTooLarge) {
			t.Errorf("windows %v: a byte less gave %v", windows, err)
		}
	}
}
