package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// frame holds the ids that the post-processor puts around a sequence.
type frame struct {
	before, after []int32
}

// frameItem is an element of a TemplateProcessing template: a special token, or else the sequence.
type frameItem struct {
	SpecialToken *struct{ ID string } `json:"SpecialToken"`
}

func newFrame(steps []*step, vocabSize int) (frame, error) {
	var whole frame
	for _, s := range steps {
		switch s.Type {
		case "ByteLevel": // It moves character offsets only.
		case "TemplateProcessing":
			outer, err := templateFrame(s)
			if err != nil {
				return frame{}, err
			}
			whole = frame{slices.Concat(outer.before, whole.before), slices.Concat(whole.after, outer.after)}
		default:
			return frame{}, unsupported("post-processor", s.Type)
		}
	}
	for _, id := range slices.Concat(whole.before, whole.after) {
		if id < 0 || int(id) >= vocabSize {
			return frame{}, fmt.Errorf("the post-processor adds id %d, which is not in the vocabulary", id)
		}
	}
	return whole, nil
}

func templateFrame(s *step) (frame, error) {
	var f frame
	side, sequences := &f.before, 0
	for _, item := range s.Single {
		if item.SpecialToken == nil {
			side = &f.after
			sequences++
			continue
		}
		token, ok := s.SpecialTokens[item.SpecialToken.ID]
		if !ok {
			return frame{}, fmt.Errorf("the post-processor does not define its token %q", item.SpecialToken.ID)
		}
		*side = append(*side, token.IDs...)
	}
	if sequences != 1 {
		return frame{}, errors.New("the post-processor's template must hold the sequence once")
	}
	return f, nil
}
