package tokenizer

import (
	"strings"
	"unicode"
)

var byteToRune, runeToByte = byteAlphabet()

// byteAlphabet is GPT-2's: a byte that is a visible Latin-1 character stands for itself,
// and the others take the characters from U+0100 on.
func byteAlphabet() (runes [256]rune, bytes map[rune]byte) {
	bytes = map[rune]byte{}
	spare := rune(len(runes))
	for b := range runes {
		r := rune(b)
		if r == ' ' || !unicode.IsPrint(r) {
			r = spare
			spare++
		}
		runes[b], bytes[r] = r, byte(b)
	}
	return runes, bytes
}

func spellBytes(text string) string {
	var out strings.Builder
	out.Grow(2 * len(text))
	for _, b := range []byte(text) {
		out.WriteRune(byteToRune[b])
	}
	return out.String()
}

// unspellBytes undoes spellBytes. A token with other characters is an added one, and already plain text.
func unspellBytes(token string) string {
	out := make([]byte, 0, len(token))
	for _, r := range token {
		b, ok := runeToByte[r]
		if !ok {
			return token
		}
		out = append(out, b)
	}
	return string(out)
}
