package toolcall

import (
	"encoding/json"
	"regexp"
	"strings"
)

var (
	// gemmaMember finds a string in JSON's own quotes, or else what lies between brackets, commas and such strings.
	// An unclosed string matches too, or each later quote would search to the end again.
	gemmaMember = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"?|[^{}\[\],"]+`)
	// plainWords is a string whose quotes a model forgot.
	plainWords = regexp.MustCompile(`^\pL[\pL\pN_. -]*$`)
)

// readGemma reads a notation that is JSON but for its quotes: keys have none, and strings have a token's.
func readGemma(fields []field, _ Types) []Call {
	var (
		name      string
		arguments strings.Builder
	)
	for _, f := range fields {
		switch f.place {
		case atName:
			name = trimSpace(f.text)
			arguments.WriteByte('{')
		case atBare:
			arguments.WriteString(gemmaMember.ReplaceAllStringFunc(f.text, gemmaMemberAsJSON))
		case atValue:
			arguments.WriteString(quote(f.text))
		default:
		}
	}
	if !json.Valid([]byte(arguments.String())) {
		return nil
	}
	return []Call{{name, trimSpace(arguments.String())}}
}

// gemmaMemberAsJSON takes a key, a value or both. What it cannot read stays as it is, and so is no JSON.
func gemmaMemberAsJSON(text string) string {
	if text = trimSpace(text); strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'") {
		return text
	}
	key, keyAlone := strings.CutSuffix(text, ":") // Only then is it clear that other colons belong to the key.
	value := ""
	if !keyAlone {
		var both bool
		if key, value, both = strings.Cut(text, ":"); !both {
			return gemmaValueAsJSON(text)
		}
	}
	if key != "" { // A key in quotes is already out.
		key = quote(trimSpace(key))
	}
	return key + ":" + gemmaValueAsJSON(trimSpace(value))
}

func gemmaValueAsJSON(word string) string {
	if word = fromPython(word); kindOfLiteral(word) == 0 && plainWords.MatchString(word) {
		return quote(word)
	}
	return word
}
