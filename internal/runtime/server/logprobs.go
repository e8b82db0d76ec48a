package server

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// leastLogProb is OpenAI's value for an impossible token, since JSON has no infinity.
const leastLogProb = -9999

func finite(logProb float32) float32 {
	if logProb > leastLogProb {
		return logProb
	}
	return leastLogProb
}

func (s *Server) tokenText(id int32, set *settings) string {
	if set.spellIDs {
		return "token_id:" + strconv.Itoa(int(id))
	}
	return strings.ToValidUTF8(s.Text.Bytes(id), string(utf8.RuneError))
}

type chatLogProbs struct {
	Content []chatPlace `json:"content"`
}

type chatPlace struct {
	chatToken
	Top []chatToken `json:"top_logprobs"`
}

type chatToken struct {
	Token   string  `json:"token"`
	LogProb float32 `json:"logprob"`
	// Bytes is a list of numbers; a []byte would be sent as base64.
	Bytes []int `json:"bytes"`
}

func (s *Server) chatLogProbs(d *delta, set *settings) *chatLogProbs {
	if !set.logProbs {
		return nil
	}
	places := make([]chatPlace, len(d.tokens))
	for i, token := range d.tokens {
		places[i] = chatPlace{s.chatToken(token.Likely, set), make([]chatToken, len(token.top))}
		for j, other := range token.top {
			places[i].Top[j] = s.chatToken(other, set)
		}
	}
	return &chatLogProbs{places}
}

func (s *Server) chatToken(token batch.Likely, set *settings) chatToken {
	raw := s.Text.Bytes(token.Token)
	bytes := make([]int, len(raw))
	for i := range bytes {
		bytes[i] = int(raw[i])
	}
	return chatToken{s.tokenText(token.Token, set), finite(token.LogProb), bytes}
}

// textLogProbs has an entry for each token. That of a prompt's first has no probabilities.
type textLogProbs struct {
	Tokens   []string             `json:"tokens"`
	LogProbs []*float32           `json:"token_logprobs"`
	Top      []map[string]float32 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

func (s *Server) textLogProbs(d *delta, set *settings) *textLogProbs {
	if !set.logProbs {
		return nil
	}
	tokens := slices.Concat(d.echoed, d.tokens)
	n := len(tokens)
	list := &textLogProbs{make([]string, n), make([]*float32, n), make([]map[string]float32, n), make([]int, n)}
	for i, token := range tokens {
		list.Tokens[i], list.Offsets[i] = s.tokenText(token.Token, set), token.offset
		if i > 0 || len(d.echoed) == 0 {
			list.LogProbs[i], list.Top[i] = new(finite(token.LogProb)), s.likeliest(token, set)
		}
	}
	return list
}

// likeliest has the token itself and its alternatives. Of several with one text, the likeliest stays.
func (s *Server) likeliest(token scored, set *settings) map[string]float32 {
	top := map[string]float32{s.tokenText(token.Token, set): finite(token.LogProb)}
	for _, other := range slices.Backward(token.top) {
		top[s.tokenText(other.Token, set)] = finite(other.LogProb)
	}
	return top
}

// scorePrompt pairs a prompt's tokens with the scores of all but the first.
func (s *Server) scorePrompt(p *prompt, scores []batch.Sampled) []scored {
	tokens := []scored{{Likely: batch.Likely{Token: p.tokens[0]}}}
	for i := range scores {
		tokens = append(tokens, newScored(&scores[i], 0))
	}
	if s.Text == nil {
		return tokens
	}
	decoder, rest, offset, length := s.Text.NewStream(nil), p.text, 0, utf8.RuneCountInString(p.text)
	for i := range tokens {
		tokens[i].offset = min(offset, length)
		text := decoder.Next(tokens[i].Token)
		// A special token takes room only if it was written, and not added by the tokenizer.
		if special := s.Text.Spelling(tokens[i].Token); text == "" && strings.HasPrefix(rest, special) {
			text = special
		}
		rest, offset = rest[min(len(text), len(rest)):], offset+utf8.RuneCountInString(text)
	}
	return tokens
}
