package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
)

// firstInList returns the first byte after a list's opening bracket, or zero if the field is no list.
func (o object) firstInList(name string) byte {
	rest, ok := bytes.CutPrefix(o.values[name], []byte("["))
	if !ok {
		return 0
	}
	return bytes.TrimSpace(rest)[0]
}

// elements yields those of a list, and none of any other field. Unlike json.Unmarshal, it lets
// a reader stop at the first bad one of millions.
func (o object) elements(name string) iter.Seq2[int, json.RawMessage] {
	return func(yield func(int, json.RawMessage) bool) {
		if o.firstInList(name) == 0 {
			return
		}
		decoder := json.NewDecoder(bytes.NewReader(o.values[name]))
		_, _ = decoder.Token() // the bracket; the whole body is valid JSON
		for i := 0; decoder.More(); i++ {
			var element json.RawMessage
			if decoder.Decode(&element) != nil || !yield(i, element) {
				return
			}
		}
	}
}

// texts reads a string or a list of strings, if the field is one.
func (o object) texts(name string) (list []string, ok bool) {
	var text string
	if o.try(name, &text) {
		return []string{text}, true
	}
	for _, element := range o.elements(name) {
		if element[0] != '"' || json.Unmarshal(element, &text) != nil {
			return nil, false
		}
		list = append(list, text)
	}
	return list, o.firstInList(name) != 0
}

// children yields a list's objects until the body has an error.
func (o object) children(name string) iter.Seq[object] {
	return func(yield func(object) bool) {
		const wanted = "must be a list of objects"
		if o.has(name) && o.firstInList(name) == 0 {
			o.invalid(name, wanted)
		}
		for i, element := range o.elements(name) {
			child := object{path: fmt.Sprintf("%s%s[%d].", o.path, name, i), first: o.first}
			if json.Unmarshal(element, &child.values) != nil {
				o.invalid(name, wanted)
			}
			if o.err() != nil || !yield(child) {
				return
			}
		}
	}
}

// longerThan reports, without decoding them, that a list of numbers or one in a list of such has more than most.
func (o object) longerThan(name string, most int) bool {
	for list := range bytes.SplitSeq(o.values[name], []byte("[")) {
		if list, _, _ = bytes.Cut(list, []byte("]")); bytes.Count(list, []byte(",")) >= most {
			return true
		}
	}
	return false
}

// tokens reads a list of a model's token ids.
func (o object) tokens(name string, vocab, most int) []int32 {
	if o.longerThan(name, most) {
		o.invalid(name, "has more than the limit of %d ids", most)
		return nil
	}
	var list []whole
	o.read(name, "a list of token ids", &list)
	return o.checkTokens(name, list, vocab)
}

func (o object) checkTokens(name string, list []whole, vocab int) []int32 {
	ids := make([]int32, len(list))
	for i, id := range list {
		if id < 0 || id >= whole(vocab) {
			o.invalid(name, "has the token id %d; the model's ids are 0 to %d", id, vocab-1)
			return nil
		}
		ids[i] = int32(id)
	}
	return ids
}
