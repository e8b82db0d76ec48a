package tokenizer

// Spelling returns a token as tokenizer.json spells it, or nothing for an id with no token.
func (t *Tokenizer) Spelling(id int32) string {
	if id < 0 || int(id) >= len(t.tokens) {
		return ""
	}
	return t.tokens[id]
}

// Bytes returns what a token stands for in the middle of a text. That may be part of a character.
func (t *Tokenizer) Bytes(id int32) string { return t.decoder.rewrite(t.Spelling(id), false) }
