package server

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// settings is what a chat and a completion have in common.
type settings struct {
	// request lacks only the prompt and the adapter.
	request batch.Request
	// adapter is the name of the one to use, or empty.
	adapter string
	choices int
	// limitParam is the parameter that set the request's MaxTokens, if one did.
	limitParam string

	stops                 []string
	stopTokens            []int32
	keepStop, keepSpecial bool
	logProbs, echo        bool
	// returnIDs adds token ids to the reply, and spellIDs puts them in place of the tokens' text.
	returnIDs, spellIDs bool

	stream, finalUsage, continuousUsage bool
}

func (s *Server) readSettings(body object, tenant string) settings {
	body.refuseAll(lackingInGeneration)
	set := settings{
		request: batch.Request{
			Sampling: s.readSampling(body), Seed: readSeed(body),
			Tenant: tenant, Salt: body.text("cache_salt"), Rank: s.readRank(body),
		},
		adapter:     s.adapterName(body),
		choices:     body.count("n", 1, 1, s.Limits.Choices),
		stops:       readStops(body),
		stopTokens:  body.tokens("stop_token_ids", s.vocab(), maxStopTokens),
		keepStop:    body.flag("include_stop_str_in_output", false),
		keepSpecial: !body.flag("skip_special_tokens", true),
		returnIDs:   body.flag("return_token_ids", false),
		spellIDs:    body.flag("return_tokens_as_token_ids", false) || s.Text == nil,
		stream:      body.flag("stream", false),
	}
	if set.request.Stop = set.stopTokens; !body.flag("ignore_eos", false) {
		set.request.Stop = slices.Concat(set.stopTokens, s.Model.Config.Stop)
	}
	options := body.child("stream_options")
	set.finalUsage = options.flag("include_usage", false)
	set.continuousUsage = options.flag("continuous_usage_stats", false) && set.finalUsage
	switch {
	case body.count("best_of", set.choices, 1, math.MaxInt32) > set.choices:
		body.refuse(unsupported("best_of", "is supported only up to n"))
	case len(set.request.Salt) > maxSaltBytes, set.request.Salt == "" && body.has("cache_salt"):
		// An empty salt would share pages with everyone, which its sender did not mean.
		body.invalid("cache_salt", "must have 1 to %d bytes", maxSaltBytes)
	case len(set.stops) > 0 && s.Text == nil:
		body.refuse(needsTokenizer("stop"))
	}
	return set
}

// readLimit reads the most tokens to generate. max_completion_tokens wins, as the newer name.
func (set *settings) readLimit(body object, least int) {
	for _, name := range []string{"max_tokens", "max_completion_tokens"} {
		if body.has(name) {
			set.limitParam, set.request.MaxTokens = name, body.count(name, 0, least, math.MaxInt32)
		}
	}
}

func (s *Server) readSampling(body object) batch.Sampling {
	const hottest = 100
	defaults := s.Model.Config.Sampling
	if !s.Model.Config.SetsTemperature {
		defaults.Temperature = 1 // as in OpenAI's API
	}
	sampling := batch.Sampling{
		Temperature: body.number("temperature", defaults.Temperature, 0, hottest),
		TopP:        body.number("top_p", defaults.TopP, 0, 1),
		TopK:        max(0, body.count("top_k", defaults.TopK, -1, math.MaxInt32)),
		MinP:        body.number("min_p", defaults.MinP, 0, 1),
		Repetition:  body.number("repetition_penalty", defaults.Repetition, 1.0/batch.MaxRepetition, batch.MaxRepetition),
		Presence:    body.number("presence_penalty", 0, -batch.MaxPenalty, batch.MaxPenalty),
		Frequency:   body.number("frequency_penalty", 0, -batch.MaxPenalty, batch.MaxPenalty),
		Bias:        s.readBias(body),
	}
	// The engine would take zero for no filter.
	if body.has("top_p") && sampling.TopP == 0 {
		body.invalid("top_p", "must be above 0; temperature 0 gives the likeliest token")
	}
	return sampling
}

func (s *Server) readBias(body object) map[int32]float32 {
	biases := body.child("logit_bias")
	if len(biases.values) == 0 {
		return nil
	}
	if len(biases.values) > batch.MaxBiases {
		body.invalid("logit_bias", "has %d tokens; the limit is %d", len(biases.values), batch.MaxBiases)
		return nil
	}
	bias := map[int32]float32{}
	for _, key := range slices.Sorted(maps.Keys(biases.values)) {
		id, err := strconv.Atoi(key)
		if err != nil || id < 0 || id >= s.vocab() {
			body.invalid("logit_bias", "has the key %.40q; the model's token ids are 0 to %d", key, s.vocab()-1)
			return nil
		}
		bias[int32(id)] = biases.number(key, 0, -batch.MaxBias, batch.MaxBias)
	}
	return bias
}

func (s *Server) readRank(body object) int {
	var word string
	var fixed whole
	switch top := s.Model.Config.Shape.TopRank(); {
	case !body.has("rank"):
	case top == 0:
		body.refuse(unsupported("rank", "is given, and %v", batch.ErrNoTrains))
	case body.try("rank", &word) && word == "auto":
		return batch.AutoRank
	case body.try("rank", &fixed) && fixed >= 1 && fixed <= whole(top):
		return int(fixed)
	default:
		body.invalid("rank", `must be "auto" or a whole number from 1 to %d`, top)
	}
	return 0
}

func readSeed(body object) uint64 {
	var signed whole
	if body.try("seed", &signed) {
		return uint64(signed)
	}
	seed := rand.Uint64()
	body.read("seed", "a whole number of at most 64 bits", &seed)
	return seed
}

func readStops(body object) []string {
	stops, ok := body.texts("stop")
	switch {
	case !ok && body.has("stop"):
		body.invalid("stop", "must be a string or a list of strings")
	case len(stops) > maxStops:
		body.invalid("stop", "has %d strings; the limit is %d", len(stops), maxStops)
	case slices.ContainsFunc(stops, func(stop string) bool { return len(stop) > maxStopBytes }):
		body.invalid("stop", "has a string longer than the limit of %d bytes", maxStopBytes)
	}
	return slices.DeleteFunc(stops, func(stop string) bool { return stop == "" })
}
