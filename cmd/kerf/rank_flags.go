package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/ranks"
)

// rankFlags are for a model with tensor trains.
type rankFlags struct {
	Rank           rankChoice     `placeholder:"N|auto" help:"Rank of the model's trains, or auto for one for each token (default: the highest)."`
	RankLadder     rankLadder     `placeholder:"N,..." help:"The ranks that auto picks from (default: the model's three highest)."`
	RankThresholds rankThresholds `placeholder:"NATS,..." help:"The entropy above which each rank of the ladder but the first applies (default: 1.2,2.5)."`
	PromptRank     int            `placeholder:"N" help:"Auto's rank for prompts (default: the model's second highest)."`
	HotRank        int            `placeholder:"N" help:"Auto's highest rank while the GPU is hot (default: the model's fourth highest)."`
	LatencyBudget  time.Duration  `placeholder:"TIME" help:"Time of a decode step, such as 8ms, above which auto lowers ranks (default: none)."`
}

func (f *rankFlags) settings() ranks.Settings {
	return ranks.Settings{
		Rank: int(f.Rank), Ladder: f.RankLadder, Thresholds: f.RankThresholds,
		PromptRank: f.PromptRank, HotRank: f.HotRank, LatencyBudget: f.LatencyBudget,
	}
}

// rankArguments spells the flags for another process.
func (f *rankFlags) rankArguments() (args []string) {
	add := func(given bool, name string, value any) {
		if given {
			args = append(args, "--"+name+"="+strings.Trim(fmt.Sprint(value), "[]"))
		}
	}
	add(f.Rank == batch.AutoRank, "rank", "auto")
	add(f.Rank > 0, "rank", f.Rank)
	add(f.RankLadder != nil, "rank-ladder", f.RankLadder)
	add(f.RankThresholds != nil, "rank-thresholds", f.RankThresholds)
	add(f.PromptRank != 0, "prompt-rank", f.PromptRank)
	add(f.HotRank != 0, "hot-rank", f.HotRank)
	add(f.LatencyBudget != 0, "latency-budget", f.LatencyBudget)
	return args
}

type (
	rankChoice     int
	rankLadder     []int
	rankThresholds []float32
)

func (r *rankChoice) UnmarshalText(text []byte) error {
	rank, err := ranks.ParseRank(string(text))
	*r = rankChoice(rank)
	return err
}

func (l *rankLadder) UnmarshalText(text []byte) (err error) {
	*l, err = ranks.ParseLadder(string(text))
	return err
}

func (t *rankThresholds) UnmarshalText(text []byte) (err error) {
	*t, err = ranks.ParseThresholds(string(text))
	return err
}
