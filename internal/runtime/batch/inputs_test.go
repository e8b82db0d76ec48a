package batch

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// pictured is 8 tokens of text, an image of 2 by 4 patches, and 4 more of text. The answer starts at place 16.
func pictured(change func(given []Given)) []Given {
	given := make([]Given, 20)
	for i := range int32(20) {
		switch {
		case i < 8:
			given[i].Place = along(i)
		case i < 16:
			given[i] = Given{Embedding: []float32{float32(i), 1}, Features: [][]float32{{2, 3}}, Place: [3]int32{8, 8 + (i-8)/4, 8 + i%4}}
		default:
			given[i].Place = along(i - 4)
		}
	}
	change(given)
	return given
}

func picturedRequest(t *testing.T, given []Given, maxTokens int) Request {
	t.Helper()
	inputs, err := NewInputs(given)
	if err != nil {
		t.Fatal(err)
	}
	return Request{Prompt: make([]int32, len(given)), Inputs: inputs, MaxTokens: maxTokens}
}

// drain runs all requests, drawing zeros, and returns the cached tokens of each.
func drain(t *testing.T, b *Batcher, each func(c *Chunk)) map[int]int {
	t.Helper()
	cached := map[int]int{}
	for step := b.Next(); step != nil; step = b.Next() {
		var sampled []Sampled
		for i := range step.Chunks {
			if each(&step.Chunks[i]); step.Chunks[i].Sample {
				sampled = append(sampled, Sampled{})
			}
		}
		events, err := b.Commit(sampled)
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range events {
			cached[e.ID] = e.CachedTokens
		}
	}
	return cached
}

func TestInputsAreCutIntoChunksAndReplayed(t *testing.T) {
	b := New(Limits{Rows: 7, Sequences: 2, Context: 64}, pages.Geometry{PageTokens: 4}, pages.Counts{Exact: 14}, Options{})
	given := pictured(func([]Given) {})
	for id := range 2 {
		if err := b.Add(id, picturedRequest(t, given, 25)); err != nil {
			t.Fatal(err)
		}
	}
	straddled := false
	drain(t, b, func(c *Chunk) {
		if err := c.CheckGiven(2, 1); err != nil {
			t.Fatal(err)
		}
		straddled = straddled || c.Start < len(given) && c.Start+len(c.Tokens) > len(given)
		for i := range c.Tokens {
			position := c.Start + i
			got, want := Given{Place: along(int32(position) + c.Shift)}, Given{Place: along(int32(position) - 4)}
			if c.Given != nil {
				got = c.Given[i]
			}
			if position < len(given) {
				want = given[position]
			}
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("request %d, position %d: got %+v, want %+v", c.ID, position, got, want)
			}
		}
	})
	if !straddled {
		t.Error("no chunk was replayed across the end of the prompt")
	}
}

func TestPagesAreSharedUpToWhereInputsDiffer(t *testing.T) {
	// The first request leaves 28 tokens, of which these continue 25.
	continued := func(first int32) []Given {
		given := pictured(func([]Given) {})
		for i := range int32(5) {
			given = append(given, Given{Place: along(first + i)})
		}
		return given
	}
	for name, c := range map[string]struct {
		given []Given
		want  int
	}{
		"the same":            {pictured(func([]Given) {}), 16},
		"another embedding":   {pictured(func(g []Given) { g[13].Embedding[1]++ }), 12},
		"other features":      {pictured(func(g []Given) { g[9].Features[0][0]++ }), 8},
		"features moved":      {pictured(func(g []Given) { g[9].Embedding, g[9].Features = nil, [][]float32{g[9].Embedding, {2, 3}} }), 8},
		"another place":       {pictured(func(g []Given) { g[5].Place[2]++ }), 4},
		"the next turn":       {continued(16), 24},
		"a turn out of place": {continued(20), 20},
		"plain text":          {nil, 8},
	} {
		b := New(Limits{Rows: 64, Sequences: 2, Context: 64}, pages.Geometry{PageTokens: 4}, pages.Counts{Exact: 64}, Options{PrefixCache: true})
		second := Request{Prompt: make([]int32, 20), MaxTokens: 1}
		if c.given != nil {
			second = picturedRequest(t, c.given, 1)
		}
		for id, request := range []Request{picturedRequest(t, pictured(func([]Given) {}), 9), second} {
			if err := b.Add(id, request); err != nil {
				t.Fatal(err)
			}
			// Equal prompts that wait together must not pass for twins.
			if len(request.Prompt) != len(second.Prompt) {
				drain(t, b, func(*Chunk) {})
			}
		}
		if got := drain(t, b, func(*Chunk) {})[1]; got != c.want {
			t.Errorf("%s: %d tokens were cached, want %d", name, got, c.want)
		}
	}
}

func TestBadInputsAreRefused(t *testing.T) {
	for want, change := range map[string]func(g []Given){
		"embedding of token 9 has a value that is not finite": func(g []Given) { g[9].Embedding[0] = float32(math.NaN()) },
		"token 9 for layer 0 have a value that is not finite": func(g []Given) { g[9].Features[0][1] = float32(math.Inf(-1)) },
		"place of token 2":                        func(g []Given) { g[2].Place[1] = -1 },
		"place of token 3":                        func(g []Given) { g[3].Place[2] = math.MaxInt32 },
		"embedding of token 1 has 0 channels":     func(g []Given) { g[1].Embedding = []float32{} },
		"token 8 for layer 0 have 3 channels":     func(g []Given) { g[8].Features[0] = make([]float32, 3) },
		"for 2 layers, and the model takes them ": func(g []Given) { g[8].Features = slices.Repeat(g[8].Features, 2) },
	} {
		inputs, err := NewInputs(pictured(change))
		if err == nil {
			err = inputs.Fits(2, 1, true)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	r := picturedRequest(t, pictured(func([]Given) {}), 1)
	if r.Prompt = r.Prompt[1:]; r.Check(64) == nil || r.Inputs.Fits(2, 1, false) == nil {
		t.Error("inputs for another prompt, or places for a model of one axis, were taken")
	}
}
