package yamlfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const syntaxRemedy = "check the brackets, quotes and indentation (spaces, not tabs), and put a space after each colon"

// converter turns one file's syntax tree into nodes.
type converter struct {
	*Problems
	schema  Schema
	file    string
	lines   []string
	anchors map[string]*Node
	// broken says that a value is lost, so that checking the rest would mislead.
	broken bool
}

// Schema is what differs between kinds of file.
type Schema struct {
	// Noun names such a file, Start says how to begin one, and Shorten how to get
	// within the limits.
	Noun, Start, Shorten string
	// MaxScalar is in bytes, MaxItems is for one list, and MaxKeys counts the
	// file's keys, items and anchors.
	MaxScalar, MaxItems, MaxKeys int
}

// Parse returns the only document of a UTF-8 text, or nil after adding a problem.
func (s Schema) Parse(name, text string, ps *Problems) *Node {
	c := &converter{Problems: ps, schema: s, file: name, anchors: map[string]*Node{}}
	tokens := c.tokenize(text)
	if c.broken {
		return nil
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		c.syntaxError(err)
		return nil
	}
	root := c.convert(file.Docs[0].Body)
	if c.broken {
		return nil
	}
	return root
}

func (c *converter) at(t *token.Token) Position {
	if t == nil || t.Position == nil {
		return Position{file: c.file, line: 1, column: 1}
	}
	p := Position{file: c.file, line: t.Position.Line, column: max(1, t.Position.Column)}
	if p.line >= 1 && p.line <= len(c.lines) {
		p.text = c.lines[p.line-1]
	}
	return p
}

// fail records a problem that loses a value, and returns a stand-in for it.
func (c *converter) fail(t *token.Token, cause, remedy string) *Node {
	c.broken = true
	c.Add(c.at(t), cause, remedy)
	return &Node{At: c.at(t)}
}

func (c *converter) syntaxError(err error) {
	var at *token.Token
	message := err.Error()
	if e, ok := errors.AsType[yaml.Error](err); ok {
		at, message = e.GetToken(), e.GetMessage()
	}
	switch line := c.at(at).text; {
	case tabIndent.MatchString(line):
		c.fail(at, "this line is indented with a tab", "YAML takes only spaces there")
	case strings.HasPrefix(line, "```"):
		c.fail(at, "this is a Markdown fence", "remove it")
	case tightColon.MatchString(line):
		c.fail(at, "no space follows the colon", "write `key: value`")
	case strings.Contains(message, "escape"):
		c.strayBackslash(at)
	default:
		c.fail(at, "invalid YAML: "+message, syntaxRemedy)
	}
}

func (c *converter) strayBackslash(t *token.Token) *Node {
	return c.fail(t, "in double quotes, a backslash starts an escape", `in a path, write \\ or /, or use single quotes`)
}

// garbled reports whether escapes gave a value a character that none holds, as those of "C:\temp" do.
func garbled(t *token.Token) bool {
	unprintable := func(r rune) bool { return !unicode.IsGraphic(r) || r == unicode.ReplacementChar }
	return t.Type == token.DoubleQuoteType && strings.Contains(t.Origin, `\`) && strings.ContainsFunc(t.Value, unprintable)
}

// The commonest slips, for which the parser's own words are no help.
var (
	tabIndent  = regexp.MustCompile(`^ *\t`)
	tightColon = regexp.MustCompile(`^[ -]*\w+:\S`)
)

func (c *converter) convert(n ast.Node) *Node {
	switch n := n.(type) {
	case *ast.NullNode:
		return &Node{Kind: Empty, At: c.at(n.Token)}
	case *ast.MappingNode:
		return c.mapping(n)
	case *ast.SequenceNode:
		return c.list(n)
	case *ast.MappingKeyNode:
		return c.convert(n.Value)
	case *ast.AnchorNode:
		// The name is bound after its value is read, so no node contains itself.
		value := c.convert(n.Value)
		c.anchors[n.Name.GetToken().Value] = value
		return value
	case *ast.AliasNode:
		name := n.Value.GetToken().Value
		if value, ok := c.anchors[name]; ok {
			return value
		}
		return c.fail(n.Start, fmt.Sprintf("no anchor named %q ends before this alias", name), "mark an earlier value with & and that name")
	case *ast.TagNode:
		return c.fail(n.Start, "YAML tags are not supported", "remove the tag")
	case *ast.LiteralNode:
		return &Node{Kind: Scalar, At: c.at(n.Start), Text: n.Value.Value}
	case ast.ScalarNode:
		return c.scalar(n.GetToken())
	case nil:
		return c.fail(nil, "invalid YAML: a value is missing", syntaxRemedy)
	default:
		return c.fail(n.GetToken(), "invalid YAML: this is not a value", syntaxRemedy)
	}
}

func (c *converter) scalar(t *token.Token) *Node {
	switch {
	case t.Type == token.StringType && strings.Contains(t.Value, ": "):
		return c.fail(t, fmt.Sprintf("the value %q runs into the next key", t.Value), "put a comma between them")
	case garbled(t):
		return c.strayBackslash(t)
	}
	return &Node{Kind: Scalar, At: c.at(t), Text: t.Value}
}

func (c *converter) tooMany(t *token.Token, most int) *Node {
	return c.fail(t, fmt.Sprintf("this holds more than %d entries", most), c.schema.Shorten)
}

func (c *converter) list(n *ast.SequenceNode) *Node {
	if len(n.Values) > c.schema.MaxItems {
		return c.tooMany(n.Start, c.schema.MaxItems)
	}
	list := &Node{Kind: List, At: c.at(n.Start)}
	for _, item := range n.Values {
		list.Items = append(list.Items, c.convert(item))
	}
	return list
}

func (c *converter) mapping(n *ast.MappingNode) *Node {
	start := n.Start
	if !n.IsFlowStyle && len(n.Values) > 0 {
		start = n.Values[0].Key.GetToken()
	}
	if len(n.Values) > maxEntries {
		return c.tooMany(start, maxEntries)
	}
	m := &Node{Kind: Mapping, At: c.at(start)}
	var bases []*Node
	for _, pair := range n.Values {
		if pair.Key.IsMergeKey() {
			bases = append(bases, c.bases(pair)...)
		} else {
			c.addField(m, pair)
		}
	}
	if inherit(m, bases); len(m.Fields) > maxEntries {
		return c.tooMany(start, maxEntries)
	}
	return m
}

func (c *converter) addField(m *Node, pair *ast.MappingValueNode) {
	key, value := c.convert(pair.Key), c.convert(pair.Value)
	if value.Kind == Empty {
		value = &Node{At: key.At}
	}
	switch first := m.field(key.Text); {
	case key.Kind != Scalar:
		c.fail(pair.Key.GetToken(), "this key is "+key.Describe(), "use a name")
	case first != nil:
		c.Add(key.At, fmt.Sprintf("key %q is already on line %d", key.Text, first.At.line), "keep one of the two")
	default:
		m.Fields = append(m.Fields, Field{key.Text, key.At, value})
	}
}

// bases returns the mappings that a merge key names.
func (c *converter) bases(pair *ast.MappingValueNode) []*Node {
	value := c.convert(pair.Value)
	bases := []*Node{value}
	if value.Kind == List {
		bases = value.Items
	}
	if len(bases) > maxDepth {
		c.fail(pair.Key.GetToken(), fmt.Sprintf("this merges more than %d mappings", maxDepth), "merge fewer")
		return nil
	}
	for _, base := range bases {
		if base.Kind != Mapping && !c.broken {
			c.fail(pair.Key.GetToken(), "only mappings can be merged, and this is "+base.Describe(), "write `<<: *name`, where &name marks a mapping")
		}
	}
	return bases
}

// inherit gives m the keys that it lacks, from the first base that has each.
func inherit(m *Node, bases []*Node) {
	have := map[string]bool{}
	for _, f := range m.Fields {
		have[f.Key] = true
	}
	for _, base := range bases {
		for _, f := range base.Fields {
			if !have[f.Key] {
				have[f.Key] = true
				m.Fields = append(m.Fields, f)
			}
		}
	}
}
