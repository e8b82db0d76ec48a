// Package tokenizer turns text into token ids and back, as Hugging Face's tokenizers library does
// for the byte-pair encodings of Llama-family checkpoints.
package tokenizer

import (
	"errors"
	"strings"
	"unicode/utf8"
)

// Tokenizer is a loaded tokenizer.json. It is safe for concurrent use.
type Tokenizer struct {
	// Encoding, in order.
	rawTokens        *addedTokens
	normalize        normalizer
	normalizedTokens *addedTokens
	preTokenize      preTokenizer
	model            *bpe
	frame            frame

	added   map[string]int32
	tokens  []string // by id; empty for an unused id
	special map[int32]bool
	decoder decoder
}

// Size returns one more than the highest id. A model's embedding may have more rows.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// ID returns the id of a token, spelled as in tokenizer.json.
func (t *Tokenizer) ID(token string) (int32, bool) {
	if id, ok := t.added[token]; ok {
		return id, true
	}
	id, ok := t.model.vocab[token]
	return id, ok
}

// Encode returns the ids of a text. Special tokens written in the text become their ids.
// addSpecial adds the ids that frame a sequence, such as BOS; a rendered chat template has them already.
func (t *Tokenizer) Encode(text string, addSpecial bool) ([]int32, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("the text is not valid UTF-8")
	}
	ids := []int32{}
	if addSpecial {
		ids = append(ids, t.frame.before...)
	}
	token := func(id int32) { ids = append(ids, id) }
	word := func(p piece) { ids = t.model.encode(ids, p.text) }
	t.rawTokens.split(piece{text, true}, token, func(p piece) {
		t.normalizedTokens.split(piece{t.normalize(p.text), p.first}, token, func(p piece) {
			t.preTokenize(p, word)
		})
	})
	if addSpecial {
		ids = append(ids, t.frame.after...)
	}
	return ids, nil
}

// Decode returns the text of ids. Ids with no token yield nothing, and broken characters yield U+FFFD.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	stream := t.newStream(skipSpecial)
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(stream.Next(id))
	}
	text.WriteString(stream.Flush())
	return text.String()
}

// piece is a part of the text on its way to becoming words.
type piece struct {
	text  string
	first bool // it starts the whole text
}

func (p piece) slice(start, end int) piece {
	return piece{p.text[start:end], p.first && start == 0}
}

// Spelling returns a token as tokenizer.json spells it, or nothing for an id with no token.
func (t *Tokenizer) Spelling(id int32) string {
	if id < 0 || int(id) >= len(t.tokens) {
		return ""
	}
	return t.tokens[id]
}

// Bytes returns what a token stands for in the middle of a text. That may be part of a character.
func (t *Tokenizer) Bytes(id int32) string { return t.decoder.rewrite(t.Spelling(id), false) }
