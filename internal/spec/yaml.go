package spec

import (
	"errors"
	"fmt"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const syntaxRemedy = "check the brackets, quotes and indentation (spaces, not tabs), and put a space after each colon"

// converter turns one file's syntax tree into nodes.
type converter struct {
	*problems
	file    string
	anchors map[string]*node
	// broken says that a value is lost, so that checking the rest would mislead.
	broken bool
}

// parseYAML returns the file's only document, or nil after adding a problem.
func parseYAML(src source, ps *problems) *node {
	c := &converter{problems: ps, file: src.name, anchors: map[string]*node{}}
	tokens := c.tokenize(src.text)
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

func (c *converter) at(t *token.Token) position {
	if t == nil || t.Position == nil {
		return position{c.file, 1, 1}
	}
	return position{c.file, t.Position.Line, max(1, t.Position.Column)}
}

// fail records a problem that loses a value, and returns a stand-in for it.
func (c *converter) fail(t *token.Token, cause, remedy string) *node {
	c.broken = true
	c.add(c.at(t), cause, remedy)
	return &node{at: c.at(t)}
}

func (c *converter) syntaxError(err error) {
	var at *token.Token
	message := err.Error()
	if e, ok := errors.AsType[yaml.Error](err); ok {
		at, message = e.GetToken(), e.GetMessage()
	}
	message = strings.NewReplacer("\t", `\t`, "\n", `\n`).Replace(message)
	c.fail(at, "invalid YAML: "+message, syntaxRemedy)
}

func (c *converter) convert(n ast.Node) *node {
	switch n := n.(type) {
	case *ast.NullNode:
		return &node{kind: emptyKind, at: c.at(n.Token)}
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
		return &node{kind: scalarKind, at: c.at(n.Start), text: n.Value.Value}
	case ast.ScalarNode:
		return &node{kind: scalarKind, at: c.at(n.GetToken()), text: n.GetToken().Value}
	case nil:
		return c.fail(nil, "invalid YAML: a value is missing", syntaxRemedy)
	default:
		return c.fail(n.GetToken(), "invalid YAML: this is not a value", syntaxRemedy)
	}
}

func (c *converter) tooMany(t *token.Token) *node {
	return c.fail(t, fmt.Sprintf("this holds more than %d entries", maxEntries), "split the spec into several files")
}

func (c *converter) list(n *ast.SequenceNode) *node {
	if len(n.Values) > maxEntries {
		return c.tooMany(n.Start)
	}
	list := &node{kind: listKind, at: c.at(n.Start)}
	for _, item := range n.Values {
		list.items = append(list.items, c.convert(item))
	}
	return list
}

func (c *converter) mapping(n *ast.MappingNode) *node {
	start := n.Start
	if !n.IsFlowStyle && len(n.Values) > 0 {
		start = n.Values[0].Key.GetToken()
	}
	if len(n.Values) > maxEntries {
		return c.tooMany(start)
	}
	m := &node{kind: mappingKind, at: c.at(start)}
	var bases []*node
	for _, pair := range n.Values {
		if pair.Key.IsMergeKey() {
			bases = append(bases, c.bases(pair)...)
		} else {
			c.addField(m, pair)
		}
	}
	if inherit(m, bases); len(m.fields) > maxEntries {
		return c.tooMany(start)
	}
	return m
}

func (c *converter) addField(m *node, pair *ast.MappingValueNode) {
	key, value := c.convert(pair.Key), c.convert(pair.Value)
	if value.kind == emptyKind {
		value = &node{at: key.at}
	}
	switch first := m.field(key.text); {
	case key.kind != scalarKind:
		c.fail(pair.Key.GetToken(), "this key is "+key.describe(), "use a name")
	case first != nil:
		c.add(key.at, fmt.Sprintf("key %q is already on line %d", key.text, first.at.line), "keep one of the two")
	default:
		m.fields = append(m.fields, field{key.text, key.at, value})
	}
}

// bases returns the mappings that a merge key names.
func (c *converter) bases(pair *ast.MappingValueNode) []*node {
	value := c.convert(pair.Value)
	bases := []*node{value}
	if value.kind == listKind {
		bases = value.items
	}
	if len(bases) > maxDepth {
		c.fail(pair.Key.GetToken(), fmt.Sprintf("this merges more than %d mappings", maxDepth), "merge fewer")
		return nil
	}
	for _, base := range bases {
		if base.kind != mappingKind && !c.broken {
			c.fail(pair.Key.GetToken(), "only mappings can be merged, and this is "+base.describe(), "write `<<: *name`, where &name marks a mapping")
		}
	}
	return bases
}

// inherit gives m the keys that it lacks, from the first base that has each.
func inherit(m *node, bases []*node) {
	have := map[string]bool{}
	for _, f := range m.fields {
		have[f.key] = true
	}
	for _, base := range bases {
		for _, f := range base.fields {
			if !have[f.key] {
				have[f.key] = true
				m.fields = append(m.fields, f)
			}
		}
	}
}
