package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is found in the text as a whole, before the text is cut into words.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // not inside a word
	LStrip     bool   `json:"lstrip"`      // takes the spaces before it
	RStrip     bool   `json:"rstrip"`      // takes the spaces after it
	Normalized bool   `json:"normalized"`  // found after normalization
	Special    bool   `json:"special"`
}

// addedTokens is a trie over the bytes of added tokens.
type addedTokens struct {
	next  map[byte]*addedTokens
	token *addedToken
}

func (a *addedTokens) add(spelling string, token addedToken) {
	for _, b := range []byte(spelling) {
		if a.next == nil {
			a.next = map[byte]*addedTokens{}
		}
		if a.next[b] == nil {
			a.next[b] = &addedTokens{}
		}
		a = a.next[b]
	}
	a.token = &token
}

// longest returns the longest token that text starts with, if any.
func (a *addedTokens) longest(text string) (token *addedToken, length int) {
	for i := range len(text) {
		if a = a.next[text[i]]; a == nil {
			break
		}
		if a.token != nil {
			token, length = a.token, i+1
		}
	}
	return token, length
}

// split passes on, in order, the added tokens in a piece and the text between them.
func (a *addedTokens) split(p piece, emitToken func(int32), emitText func(piece)) {
	done := 0
	for at := 0; at < len(p.text); {
		token, length := a.longest(p.text[at:])
		start, end := at, at+length
		at += max(length, 1)
		if token == nil || token.SingleWord && touchesWord(p.text[:start], p.text[end:]) {
			continue
		}
		if token.LStrip && start > done {
			start = done + len(strings.TrimRightFunc(p.text[done:start], unicode.IsSpace))
		}
		if token.RStrip {
			end = len(p.text) - len(strings.TrimLeftFunc(p.text[max(end, done):], unicode.IsSpace))
		}
		if start > done {
			emitText(p.slice(done, start))
		}
		emitToken(token.ID)
		done = end
	}
	if done < len(p.text) {
		emitText(p.slice(done, len(p.text)))
	}
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return isWordRune(last) || isWordRune(first)
}

// isWordRune is \w as Unicode's regular expression standard defines it.
func isWordRune(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
