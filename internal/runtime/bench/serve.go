package bench

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kerf/kerf/internal/runtime/engine"
)

// ServeResult is the speed that a server's clients see.
type ServeResult struct {
	Case
	Keys   string `json:"keys"`
	Values string `json:"values"`
	// TokensPerSecond is the sum of the streams' mean rates, with the whole batch decoding.
	TokensPerSecond float64 `json:"tokens_per_second"`
}

func (r ServeResult) String() string {
	return fmt.Sprintf("%-9s %s/%s  %7.0f tokens/s", r.Case, r.Keys, r.Values, r.TokensPerSecond)
}

// Load streams completions from a server.
type Load struct {
	Client *http.Client
	URL    string
	// Model describes what the server runs, and Name is what it calls that.
	Model *engine.Model
	Name  string
	// Steps is the least number of tokens that are timed in each stream.
	Steps int
}

// arrival is an event of a stream, with the tokens that the stream has had so far.
type arrival struct {
	at     time.Time
	tokens int
}

// Run times each case, on prompts that the server cannot have cached.
func (l *Load) Run(ctx context.Context, cases []Case) ([]ServeResult, error) {
	results := make([]ServeResult, len(cases))
	for i, c := range cases {
		streams, err := l.record(ctx, c, uint64(i)+1)
		if err == nil {
			results[i].TokensPerSecond, err = rate(streams)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c, err)
		}
		results[i].Case = c
		results[i].Keys, results[i].Values = formatNames(l.Model.Plan)
	}
	return results, nil
}

// record opens all streams at once, and leaves them when the last has had its timed steps.
func (l *Load) record(ctx context.Context, c Case, seed uint64) ([][]arrival, error) {
	// The first requests decode while the others are still on their way.
	const headStart = 1024
	bodies := make([][]byte, c.Batch)
	for i, request := range randomRequests(l.Model, c, l.Steps, seed) {
		var err error
		bodies[i], err = json.Marshal(map[string]any{
			"model": l.Name, "prompt": request.Prompt, "temperature": 0, "ignore_eos": true,
			"max_tokens": max(1, min(request.MaxTokens+headStart, l.Model.Context()-c.Context)),
			"stream":     true, "stream_options": map[string]bool{"include_usage": true, "continuous_usage_stats": true},
		})
		if err != nil {
			return nil, err
		}
	}
	streams := make([][]arrival, c.Batch)
	var timed atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for i, body := range bodies {
		group.Go(func() error {
			before, enough := 0, warmSteps+1+l.Steps
			return l.stream(ctx, body, func(tokens int) error {
				streams[i] = append(streams[i], arrival{time.Now(), tokens})
				if before < enough && tokens >= enough && timed.Add(1) == int64(c.Batch) {
					return errEnough
				}
				before = tokens
				return nil
			})
		})
	}
	if err := group.Wait(); !errors.Is(err, errEnough) {
		return nil, err
	}
	return streams, nil
}

// stream reports a completion's count of tokens at each event, until that or the stream fails.
func (l *Load) stream(ctx context.Context, body []byte, count func(tokens int) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.URL+"/v1/completions", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := l.Client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body)
		return fmt.Errorf("the server answered %s: %s", response.Status, bytes.TrimSpace(reason))
	}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		data, isEvent := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !isEvent || string(data) == "[DONE]" {
			continue
		}
		tokens, err := eventTokens(data)
		if err == nil {
			err = count(tokens)
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(lines.Err(), errEndedEarly)
}

func eventTokens(data []byte) (int, error) {
	var event struct {
		Usage struct {
			Tokens int `json:"completion_tokens"`
		}
		Error *struct{ Message string }
	}
	if err := json.Unmarshal(data, &event); err != nil {
		return 0, err
	}
	if event.Error != nil {
		return 0, fmt.Errorf("the server failed: %s", event.Error.Message)
	}
	return event.Usage.Tokens, nil
}

// rate measures from the moment when the last stream is past its warm steps. Each stream is timed from
// one of its own events to another, so that no step counts in part.
func rate(streams [][]arrival) (tokensPerSecond float64, err error) {
	var start time.Time
	for _, stream := range streams {
		warm := stream[slices.IndexFunc(stream, func(a arrival) bool { return a.tokens > warmSteps })]
		if warm.at.After(start) {
			start = warm.at
		}
	}
	for _, stream := range streams {
		stream = slices.DeleteFunc(stream, func(a arrival) bool { return a.at.Before(start) })
		if len(stream) < 2 {
			return 0, errors.New("a stream had no two events while the whole batch decoded; raise --steps or the memory")
		}
		first, last := stream[0], stream[len(stream)-1]
		tokensPerSecond += float64(last.tokens-first.tokens) / last.at.Sub(first.at).Seconds()
	}
	return tokensPerSecond, nil
}
