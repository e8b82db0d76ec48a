// Package bench times the runtime: attention alone, matmuls alone, whole steps, and a server.
package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxBatch   = 4096
	maxContext = 1 << 20
)

// Case is a number of sequences, and the tokens in each.
type Case struct {
	Batch   int `json:"batch"`
	Context int `json:"context"`
}

// ParseCase reads the form 32x8k, where k is 1,024.
func ParseCase(text string) (Case, error) {
	batch, context, _ := strings.Cut(strings.NewReplacer("×", "x", " ", "").Replace(strings.ToLower(text)), "x")
	unit := 1
	if thousands, ok := strings.CutSuffix(context, "k"); ok {
		context, unit = thousands, 1024
	}
	b, batchErr := strconv.Atoi(batch)
	c, contextErr := strconv.Atoi(context)
	if batchErr != nil || contextErr != nil || b < 1 || b > maxBatch || c < 1 || c > maxContext/unit {
		return Case{}, fmt.Errorf("%q is not a case such as 32x8k, of up to %d sequences and %d tokens", text, maxBatch, maxContext)
	}
	return Case{Batch: b, Context: c * unit}, nil
}

func (c Case) String() string {
	if c.Context%1024 == 0 {
		return fmt.Sprintf("%dx%dk", c.Batch, c.Context/1024)
	}
	return fmt.Sprintf("%dx%d", c.Batch, c.Context)
}

// Mix is cases that share one batch.
type Mix []Case

// ParseMix reads the form 1x128k+63x1k.
func ParseMix(text string) (Mix, error) {
	var mix Mix
	for part := range strings.SplitSeq(text, "+") {
		c, err := ParseCase(part)
		if err != nil {
			return nil, err
		}
		mix = append(mix, c)
	}
	if mix.Even().Batch > maxBatch {
		return nil, fmt.Errorf("%q has more than %d sequences", text, maxBatch)
	}
	return mix, nil
}

// Even returns the case that spreads the same tokens evenly, rounded down.
func (m Mix) Even() Case {
	sequences, tokens := 0, 0
	for _, c := range m {
		sequences, tokens = sequences+c.Batch, tokens+c.Batch*c.Context
	}
	return Case{Batch: sequences, Context: tokens / sequences}
}

func (m Mix) String() string {
	parts := make([]string, len(m))
	for i, c := range m {
		parts[i] = c.String()
	}
	return strings.Join(parts, "+")
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
