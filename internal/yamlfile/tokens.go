package yamlfile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"
)

// The YAML parser stores each node's whole path and is quadratic in keys, and a
// merge copies a mapping. These limits and the Schema's keep all three cheap.
const (
	maxDepth   = 16
	maxEntries = 256
)

// The lexer miscounts lines that end in a carriage return, and refuses a blank one with a tab.
var lineEnd = regexp.MustCompile(`[ \t]*(\r\n?|\n|$)`)

// tokenize returns the tokens of the text's only document.
func (c *converter) tokenize(text string) token.Tokens {
	// No-break spaces come with text copied from a web page, and no value can hold one.
	text = lineEnd.ReplaceAllString(strings.ReplaceAll(text, "\u00a0", " "), "\n")
	c.lines = strings.Split(text, "\n")
	if strings.Contains(text, "\x00") {
		c.fail(nil, "the "+c.schema.Noun+" has zero bytes in it, as UTF-16 has", "save it as UTF-8")
		return nil
	}
	tokens := c.onlyDocument(lexer.Tokenize(spaceInnerTabs(text)))
	if !c.broken {
		c.checkLimits(tokens)
	}
	return tokens
}

// spaceInnerTabs makes a space of each tab that is no indentation. YAML allows those,
// but the lexer refuses some, and miscounts the columns after the others.
func spaceInnerTabs(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		content := strings.TrimLeft(line, " \t")
		out.WriteString(line[:len(line)-len(content)] + strings.ReplaceAll(content, "\t", " "))
	}
	return out.String()
}

// onlyDocument drops comments, directives and document markers. The parser
// cannot be left to do so, as it ignores all that follows an empty document.
func (c *converter) onlyDocument(tokens token.Tokens) token.Tokens {
	var content token.Tokens
	ended, directiveLine := false, 0
	for _, t := range tokens {
		switch {
		case t.Type == token.CommentType, t.Position.Line == directiveLine:
		case t.Type == token.DirectiveType && len(content) == 0:
			directiveLine = t.Position.Line
		case t.Type == token.DocumentHeaderType, t.Type == token.DocumentEndType:
			ended = len(content) > 0
		case ended:
			c.fail(t, "a second document starts here", "put each "+c.schema.Noun+" in a file of its own")
			return nil
		default:
			content = append(content, t)
		}
	}
	if len(content) == 0 {
		c.fail(nil, "the "+c.schema.Noun+" is empty", c.schema.Start)
	}
	return content
}

func (c *converter) checkLimits(tokens token.Tokens) {
	var brackets, dashes, keys, line int
	for _, t := range tokens {
		if t.Position.Line != line {
			dashes, line = 0, t.Position.Line
		}
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(0, brackets-1)
		case token.SequenceEntryType, token.MappingKeyType:
			dashes++
			keys++
		case token.MappingValueType, token.AnchorType, token.AliasType, token.TagType:
			keys++
		default:
		}
		switch {
		case brackets+dashes > maxDepth:
			c.fail(t, fmt.Sprintf("values nest more than %d deep", maxDepth), "close the brackets, or flatten the value")
		case keys > c.schema.MaxKeys:
			c.fail(t, fmt.Sprintf("the file has more than %d keys, items and anchors", c.schema.MaxKeys), c.schema.Shorten)
		case len(t.Value) > c.schema.MaxScalar && t.Type != token.InvalidType:
			c.fail(t, fmt.Sprintf("this text is longer than %d bytes", c.schema.MaxScalar), "a "+c.schema.Noun+" holds only short names and numbers, and a comment starts with #")
		}
		if c.broken {
			return
		}
	}
}
