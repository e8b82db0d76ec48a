package bench

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/internal/runtime/engine"
)

// CapacityResult is what a cache holds in sequences that fill the context.
type CapacityResult struct {
	Keys    string `json:"keys"`
	Values  string `json:"values"`
	Context int    `json:"context"`
	Bytes   int64  `json:"bytes"`
	Tokens  int    `json:"tokens"`
}

func (r CapacityResult) String() string {
	return fmt.Sprintf("%s/%s  %s hold %d tokens, in sequences of %d", r.Keys, r.Values, humanize.IBytes(uint64(r.Bytes)), r.Tokens, r.Context)
}

// Capacity starts the model for any requests within its limits, and reads the size of
// the pools that it reserved. It also returns the name of the device.
func Capacity(ctx context.Context, m *engine.Model) (result CapacityResult, device string, err error) {
	e, err := m.Start(ctx, nil)
	if err != nil {
		return result, "", err
	}
	result = CapacityResult{Context: e.Limits.Context, Bytes: e.CacheBytes, Tokens: e.CacheTokens()}
	result.Keys, result.Values = formatNames(m.Plan)
	return result, e.Device, e.Close()
}
