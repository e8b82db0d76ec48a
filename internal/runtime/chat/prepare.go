package chat

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const stringLiteral = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	tagStart    = regexp.MustCompile(`\{[{%#]`)
	endRaw      = regexp.MustCompile(`\{%([-+]?)\s*endraw\s*([-+]?)%\}`)
	tagPart     = regexp.MustCompile(`(?s)` + stringLiteral + `|[-+]?%\}|-\}|[{}]`)
	rewritable  = regexp.MustCompile(`(?s)` + stringLiteral + `|\|\s*(?:tojson|string|dictsort|map|trim|upper|lower)\b|\.items\(\)[.\[]?|\}`)
	namedItems  = regexp.MustCompile(`(?s)` + stringLiteral + `|(\w+|[\])])((?:\[['"][a-zA-Z_]\w*['"]\])+)`)
	keyword     = regexp.MustCompile(`\w+`)
	lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	quoter      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
)

// tag is an expression, statement or comment.
type tag struct {
	kind        byte   // '{', '%' or '#'
	left, right string // whitespace control: "-", "+" or none
	body        string
}

// prepare rewrites a template so that the library runs it as Jinja2 does under transformers' settings.
//
// The library's whitespace control reaches past neighbouring tags, so that "a {{ b }}{%- c %}" loses its
// space; it keeps CRLF and the final newline; and it knows few string escapes. Here, therefore, all text is
// trimmed by Jinja2's rules and handed over as string expressions. Every tag stays on its line.
func prepare(source string) (string, error) {
	source = strings.TrimSuffix(lineEndings.Replace(source), "\n")
	var parts []*part
	var open loops
	var previous *tag
	for rest := source; ; {
		text, next, after, err := cutTag(rest, previous.is("raw"))
		if err != nil {
			line := 1 + strings.Count(source[:len(source)-len(rest)+len(text)], "\n")
			return "", fmt.Errorf("line %d: %w", line, err)
		}
		if text != "" {
			parts = append(parts, &part{text: printed(quote(trim(text, previous, next)) + newlinesOf(text))})
		}
		if next == nil {
			return join(parts), nil
		}
		rewritten := &part{text: next.rewrite()}
		open.follow(next, rewritten)
		parts, previous, rest = append(parts, rewritten), next, after
	}
}

func join(parts []*part) string {
	var out strings.Builder
	for _, p := range parts {
		out.Write(p.before)
		out.WriteString(p.text)
		out.Write(p.after)
	}
	return out.String()
}

// cutTag splits source around its first tag, which is nil if there is none.
func cutTag(source string, raw bool) (text string, t *tag, rest string, err error) {
	if raw {
		at := endRaw.FindStringSubmatchIndex(source)
		if at == nil {
			return "", nil, "", errors.New("raw has no endraw")
		}
		t = &tag{kind: '%', left: source[at[2]:at[3]], body: source[at[3]:at[4]], right: source[at[4]:at[5]]}
		return source[:at[0]], t, source[at[1]:], nil
	}
	at := tagStart.FindStringIndex(source)
	if at == nil {
		return source, nil, "", nil
	}
	text, t, rest = source[:at[0]], &tag{kind: source[at[0]+1]}, source[at[1]:]
	if strings.HasPrefix(rest, "-") || strings.HasPrefix(rest, "+") {
		t.left, rest = rest[:1], rest[1:]
	}
	end := tagEnd(rest, t.kind)
	if end < 0 {
		return text, nil, "", fmt.Errorf("{%c is never closed", t.kind)
	}
	t.body = rest[:end]
	if strings.HasSuffix(t.body, "-") || strings.HasSuffix(t.body, "+") && t.kind != '{' {
		t.body, t.right = rest[:end-1], rest[end-1:end]
	}
	return text, t, rest[end+2:], nil
}

// tagEnd returns the offset of a tag's two closing characters, passing over strings and dictionaries, or -1.
func tagEnd(source string, kind byte) int {
	if kind == '#' {
		return strings.Index(source, "#}")
	}
	for depth, done := 0, 0; ; {
		at := tagPart.FindStringIndex(source[done:])
		if at == nil {
			return -1
		}
		part := source[done+at[0] : done+at[1]]
		done += at[1]
		switch {
		case part == "{":
			depth++
		case !strings.HasSuffix(part, "}"):
		case depth > 0:
			depth--
		case kind == '%' && strings.HasSuffix(part, "%}"):
			return done - 2
		case kind == '{' && strings.HasPrefix(source[done:], "}"):
			return done - 1
		}
	}
}

func (t *tag) is(statement string) bool {
	return t != nil && t.kind == '%' && keyword.FindString(t.body) == statement
}

// trim applies whitespace control, trim_blocks and lstrip_blocks to the text between two tags.
func trim(text string, before, after *tag) string {
	startsLine := before == nil
	if before != nil && before.right == "-" {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	} else if before != nil && before.right == "" && before.kind != '{' && !before.is("raw") {
		text, startsLine = strings.CutPrefix(text, "\n")
	}
	if after != nil && after.left == "-" {
		return strings.TrimRightFunc(text, unicode.IsSpace)
	}
	if after != nil && after.left == "" && after.kind != '{' {
		lastLine := strings.LastIndexByte(text, '\n') + 1
		if (lastLine > 0 || startsLine) && strings.TrimSpace(text[lastLine:]) == "" {
			return text[:lastLine]
		}
	}
	return text
}

func (t *tag) rewrite() string {
	if t.kind == '#' || t.is("raw") || t.is("endraw") {
		return "{# " + newlinesOf(t.body) + " #}"
	}
	body := rewritable.ReplaceAllStringFunc(itemsAsAttributes(t.body), func(part string) string {
		switch part[0] {
		case '|':
			if textFilters[keyword.FindString(part)] != nil { // The library's would read none as no text.
				return "|" + stringName + part
			}
			// A built-in filter cannot be replaced under its own name.
			return keyword.ReplaceAllString(part, ownPrefix+"$0")
		case '.': // The library takes a key named items, which schemas have, before the method.
			if part == ".items()" {
				return "|items "
			}
			return part
		case '}': // Two in a row would end the tag.
			return "} "
		}
		return quote(unescape(part[1:len(part)-1])) + newlinesOf(part)
	})
	switch {
	case t.kind == '{':
		return printed(body)
	case t.is("for"):
		return "{% " + body + " %}{{ " + passName + "() }}"
	case t.is("macro"):
		return "{% " + body + " %}{{ " + enterMacroName + "() }}"
	case t.is("endmacro"):
		return "{{ " + leaveMacroName + "() }}{% " + body + " %}"
	}
	return "{% " + body + " %}"
}

// itemsAsAttributes turns a['b'] into a.b, which Jinja2 reads alike. For a string or a list, the library takes 'b' as index 0.
func itemsAsAttributes(body string) string {
	return namedItems.ReplaceAllStringFunc(body, func(part string) string {
		match := namedItems.FindStringSubmatch(part)
		if owner := match[1]; owner != "" && !slices.Contains([]string{"in", "not", "and", "or", "if", "elif", "else"}, owner) {
			return owner + "." + strings.Join(keyword.FindAllString(match[2], -1), ".")
		}
		return part
	})
}

func printed(expression string) string { return "{{ (" + expression + ") | " + outputName + " }}" }

// unescape reads the escapes of a Python string. As in Python, an unknown one stays as it is.
func unescape(literal string) string {
	var out strings.Builder
	for literal != "" {
		if strings.HasPrefix(literal, "\\\n") {
			literal = literal[2:]
		} else if strings.HasPrefix(literal, `\'`) || strings.HasPrefix(literal, `\"`) {
			out.WriteByte(literal[1])
			literal = literal[2:]
		} else if r, _, rest, err := strconv.UnquoteChar(literal, 0); err == nil {
			out.WriteRune(r)
			literal = rest
		} else {
			out.WriteByte(literal[0])
			literal = literal[1:]
		}
	}
	return out.String()
}

func quote(text string) string { return `"` + quoter.Replace(text) + `"` }

func newlinesOf(text string) string { return strings.Repeat("\n", strings.Count(text, "\n")) }
