package tokenizer

import (
	"errors"
	"fmt"
	"strings"
)

const noToken int32 = -1

type modelSpec struct {
	Type         string           `json:"type"` // absent in old files
	Vocab        map[string]int32 `json:"vocab"`
	Merges       []any            `json:"merges"` // each "left right" or ["left", "right"]
	Unknown      string           `json:"unk_token"`
	FuseUnknown  bool             `json:"fuse_unk"`
	ByteFallback bool             `json:"byte_fallback"`
	IgnoreMerges bool             `json:"ignore_merges"`
	Dropout      float64          `json:"dropout"`
	Prefix       string           `json:"continuing_subword_prefix"`
	Suffix       string           `json:"end_of_word_suffix"`
}

// bpe is a byte-pair encoding model.
type bpe struct {
	vocab        map[string]int32
	merges       merges
	byteTokens   map[byte]int32 // for characters outside the vocabulary
	unknown      int32          // for characters with no byte tokens either; noToken drops them
	fuseUnknown  bool
	ignoreMerges bool // a word in the vocabulary is one token, whatever the merges would make of it
}

func newBPE(spec modelSpec) (*bpe, error) {
	switch {
	case len(spec.Vocab) == 0 || spec.Type == "" && spec.Merges == nil:
		return nil, errors.New("there is no BPE model with a vocabulary and merges")
	case spec.Dropout != 0:
		return nil, unsupported("BPE option", "dropout")
	case spec.Prefix != "":
		return nil, unsupported("BPE option", "continuing_subword_prefix")
	case spec.Suffix != "":
		return nil, unsupported("BPE option", "end_of_word_suffix")
	}
	m := &bpe{vocab: spec.Vocab, unknown: noToken, fuseUnknown: spec.FuseUnknown, ignoreMerges: spec.IgnoreMerges}
	if spec.ByteFallback {
		m.byteTokens = findByteTokens(spec.Vocab)
	}
	if id, ok := spec.Vocab[spec.Unknown]; ok && spec.Unknown != "" {
		m.unknown = id
	} else if spec.Unknown != "" && len(m.byteTokens) < 256 {
		return nil, fmt.Errorf("unk_token %q is not in the vocabulary", spec.Unknown)
	}
	var err error
	m.merges, err = indexMerges(spec)
	return m, err
}

func findByteTokens(vocab map[string]int32) map[byte]int32 {
	tokens := map[byte]int32{}
	for b := range 256 {
		if id, ok := vocab[fmt.Sprintf("<0x%02X>", b)]; ok {
			tokens[byte(b)] = id
		}
	}
	return tokens
}

func indexMerges(spec modelSpec) (merges, error) {
	table := make(merges, len(spec.Merges))
	for rank, entry := range spec.Merges {
		left, right, ok := mergeParts(entry)
		if !ok {
			return nil, fmt.Errorf("merge %d (%v) is not a pair of tokens", rank, entry)
		}
		var ids [3]int32
		for i, token := range [...]string{left, right, left + right} {
			if ids[i], ok = spec.Vocab[token]; !ok {
				return nil, fmt.Errorf("merge %d needs token %q, which is not in the vocabulary", rank, token)
			}
		}
		table[[2]int32{ids[0], ids[1]}] = merge{rank: int32(rank), id: ids[2]}
	}
	return table, nil
}

func mergeParts(entry any) (left, right string, ok bool) {
	switch entry := entry.(type) {
	case string:
		return strings.Cut(entry, " ")
	case []any:
		if len(entry) == 2 {
			left, leftOK := entry[0].(string)
			right, rightOK := entry[1].(string)
			return left, right, leftOK && rightOK
		}
	}
	return "", "", false
}

// encode appends the tokens of one word.
func (m *bpe) encode(ids []int32, word string) []int32 {
	if m.ignoreMerges {
		if id, ok := m.vocab[word]; ok {
			return append(ids, id)
		}
	}
	start := len(ids)
	ids = m.appendCharacters(ids, word)
	return ids[:start+m.merges.apply(ids[start:])]
}

func (m *bpe) appendCharacters(ids []int32, word string) []int32 {
	unknownPending := false
	flushUnknown := func() {
		if unknownPending && m.unknown != noToken {
			ids = append(ids, m.unknown)
		}
		unknownPending = false
	}
	for _, r := range word {
		if id, ok := m.vocab[string(r)]; ok {
			flushUnknown()
			ids = append(ids, id)
		} else if spelled, ok := m.appendBytes(ids, string(r)); ok {
			ids = spelled
		} else {
			if !m.fuseUnknown {
				flushUnknown()
			}
			unknownPending = true
		}
	}
	flushUnknown()
	return ids
}

func (m *bpe) appendBytes(ids []int32, character string) ([]int32, bool) {
	for i := range len(character) {
		if _, ok := m.byteTokens[character[i]]; !ok {
			return nil, false
		}
	}
	for i := range len(character) {
		ids = append(ids, m.byteTokens[character[i]])
	}
	return ids, true
}
