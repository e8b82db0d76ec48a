package bind

import (
	"go/token"
	"go/types"
	"strings"
	"unicode"
)

// PackageName returns an importable package name for a folder's base name.
func PackageName(folder string) string {
	name := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, folder)
	// The go command ignores the files of a package named documentation.
	special := name == "main" || name == "init" || name == "documentation"
	if special || !token.IsIdentifier(name) || types.Universe.Lookup(name) != nil {
		return "kernels" + name
	}
	return name
}

var initialisms = map[string]string{
	"id": "ID", "ids": "IDs", "kv": "KV", "qkv": "QKV", "rms": "RMS", "bf16": "BF16",
}

// goName turns snake case into exported Go case. An underscore stays before a
// digit, so that vq3_5 and vq35 remain different.
func goName(snake string) string {
	var name strings.Builder
	for word := range strings.SplitSeq(snake, "_") {
		switch {
		case initialisms[word] != "":
			name.WriteString(initialisms[word])
		case word == "" || !unicode.IsLower(rune(word[0])):
			name.WriteString("_" + word)
		default:
			name.WriteString(strings.ToUpper(word[:1]) + word[1:])
		}
	}
	return name.String()
}

// scope holds the identifiers that are taken.
type scope map[string]bool

// claim returns name, lengthened until it is free.
func (s scope) claim(name string) string {
	for s[name] {
		name += "_"
	}
	s[name] = true
	return name
}
