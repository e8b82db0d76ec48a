package yamlfile

// Field is one entry of a mapping. At is where its key is.
type Field struct {
	Key   string
	At    Position
	Value *Node
}

// Fields returns a mapping's entries in order, for one whose keys are the user's to choose.
func (n *Node) Fields() []Field {
	fields := make([]Field, len(n.fields))
	for i, f := range n.fields {
		fields[i] = Field{f.key, f.at, f.value}
	}
	return fields
}

// Misspelt reports whether an unknown key was taken for a slip for this one.
func (o *Object) Misspelt(key string) bool { return o.misspelt[key] }
