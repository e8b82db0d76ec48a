package toolcall

import "slices"

// place is what the text between two tags stands for.
type place int

const (
	atStart place = iota
	atName
	atArguments
	atKey
	beforeValue
	atValue
	// atBare is Gemma's arguments outside their strings.
	atBare
	// afterCall follows a call that is whole but for the closing marker.
	afterCall
	atEnd
)

// exit is a tag, and the place that it leads to.
type exit struct {
	tag  string
	next place
}

// grammar describes a style that writes its calls as text between tags.
type grammar struct {
	open  string
	first place
	// The tags that leave a place start with the same byte.
	exits [atEnd][]exit
	// read returns the calls that the fields state, or nil.
	read func([]field, Types) []Call
}

const gemmaQuote = `<|"|>`

var (
	qwenXML = &grammar{
		open: hermesOpen, first: atStart, read: tagged{ownLines: true, python: true}.read,
		exits: [atEnd][]exit{
			atStart:     {{"<function=", atName}},
			atName:      {{">", atArguments}},
			atArguments: {{"<parameter=", atKey}, {"</function>", afterCall}},
			atKey:       {{">", atValue}},
			atValue:     {{"</parameter>", atArguments}},
			afterCall:   {{"<function=", atName}, {hermesClose, atEnd}},
		},
	}
	glm = &grammar{
		open: hermesOpen, first: atName, read: tagged{}.read,
		exits: [atEnd][]exit{
			atName:      {{"<arg_key>", atKey}, {hermesClose, atEnd}},
			atKey:       {{"</arg_key>", beforeValue}},
			beforeValue: {{"<arg_value>", atValue}},
			atValue:     {{"</arg_value>", atArguments}},
			atArguments: {{"<arg_key>", atKey}, {hermesClose, atEnd}},
		},
	}
	miniMax = &grammar{
		open: "<minimax:tool_call>", first: atStart, read: tagged{quotedNames: true}.read,
		exits: [atEnd][]exit{
			atStart:     {{"<invoke name=", atName}},
			atName:      {{">", atArguments}},
			atArguments: {{"<parameter name=", atKey}, {"</invoke>", afterCall}},
			atKey:       {{">", atValue}},
			atValue:     {{"</parameter>", atArguments}},
			afterCall:   {{"<invoke name=", atName}, {"</minimax:tool_call>", atEnd}},
		},
	}
	gemma = &grammar{
		open: "<|tool_call>", first: atStart, read: readGemma,
		exits: [atEnd][]exit{
			atStart: {{"call:", atName}},
			atName:  {{"{", atBare}},
			atBare:  {{gemmaQuote, atValue}, {"<tool_call|>", atEnd}},
			atValue: {{gemmaQuote, atBare}},
		},
	}
	grammars = map[Style]*grammar{QwenXML: qwenXML, GLM: glm, MiniMax: miniMax, Gemma: gemma}
)

func (g *grammar) tags() []string {
	tags := []string{g.open}
	for _, e := range slices.Concat(g.exits[:]...) {
		if !slices.Contains(tags, e.tag) {
			tags = append(tags, e.tag)
		}
	}
	return tags
}
