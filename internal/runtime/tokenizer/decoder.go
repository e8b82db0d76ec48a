package tokenizer

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

// decoder is tokenizer.json's chain of decoders, recast so that it can take one token at a time.
type decoder struct {
	// rewrites turn a token into bytes. first marks the text's first token.
	rewrites []func(token string, first bool) string
	// repair replaces the bytes that form no character with U+FFFD.
	repair func(bytes []byte) string
	// The text loses up to stripCount copies of stripPrefix from its start.
	stripPrefix string
	stripCount  int
}

// The stages of a chain, which must come in this order to be applied token by token.
const (
	stageTokens = iota
	stageBytes
	stageFused
	stageStripped
)

func newDecoder(chain *step) (decoder, error) {
	d := decoder{repair: repairEachByte}
	if chain == nil {
		d.rewrites = append(d.rewrites, separateBySpaces)
	}
	stage := stageTokens
	for _, s := range chain.flatten() {
		var err error
		if stage, err = d.add(s, stage); err != nil {
			return decoder{}, err
		}
	}
	return d, nil
}

// add appends a step to a chain that has reached a stage, and returns the new stage.
func (d *decoder) add(s *step, stage int) (int, error) {
	switch {
	case s.Type == "Replace" && stage == stageTokens:
		pattern, err := s.Pattern.compile()
		d.rewrites = append(d.rewrites, func(token string, _ bool) string { return pattern.replace(token, s.Content) })
		return stageTokens, err
	case s.Type == "Metaspace" && stage == stageTokens:
		scheme, err := metaspaceScheme(s)
		d.rewrites = append(d.rewrites, func(token string, first bool) string {
			if first && scheme != "never" {
				return strings.ReplaceAll(token, s.Replacement, "")
			}
			return strings.ReplaceAll(token, s.Replacement, " ")
		})
		return stageTokens, err
	case s.Type == "ByteFallback" && stage == stageTokens:
		d.rewrites = append(d.rewrites, readByteToken)
		return stageBytes, nil
	case s.Type == "ByteLevel" && stage == stageTokens:
		d.rewrites = append(d.rewrites, func(token string, _ bool) string { return unspellBytes(token) })
		d.repair = repairEachSequence
		return stageFused, nil
	case s.Type == "Fuse":
		return max(stage, stageFused), nil
	case s.Type == "Strip" && stage == stageFused && s.Stop == 0 && s.Content != "":
		d.stripPrefix, d.stripCount = s.Content, s.Start
		return stageStripped, nil
	}
	return 0, fmt.Errorf("%w in this form or place", unsupported("decoder", s.Type))
}

func (d *decoder) rewrite(token string, first bool) string {
	for _, rewrite := range d.rewrites {
		token = rewrite(token, first)
	}
	return token
}

func separateBySpaces(token string, first bool) string {
	if first {
		return token
	}
	return " " + token
}

// readByteToken turns a token such as <0x0A> into its byte.
func readByteToken(token string, _ bool) string {
	if len(token) == len("<0x00>") && strings.HasPrefix(token, "<0x") && token[5] == '>' {
		if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
			return string([]byte{byte(b)})
		}
	}
	return token
}

func repairEachByte(bytes []byte) string { return string([]rune(string(bytes))) }

// repairEachSequence gives one U+FFFD for a character that was cut short, however many bytes it had.
func repairEachSequence(bytes []byte) string {
	text, _ := unicode.UTF8.NewDecoder().Bytes(bytes) // It replaces, and so never fails.
	return string(text)
}
