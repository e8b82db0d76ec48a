package toolcall

import "slices"

// place is what the text between two tags stands for.
type place int

const (
	outside place = iota
	atStart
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
	// broken follows a tag which shows that a value was left open.
	broken
)

// exit is a tag, and the place that it leads to.
type exit struct {
	tag  string
	next place
}

// grammar describes a style that writes its calls as text between tags.
type grammar struct {
	exits [atEnd][]exit
	// read returns the calls that the fields state, or nil.
	read func([]field, Types) []Call
}

const (
	miniMaxOpen = "<minimax:tool_call>"
	gemmaOpen   = "<|tool_call>"
	gemmaQuote  = `<|"|>`
)

var (
	qwenXML = &grammar{
		read: tagged{ownLines: true, python: true}.read,
		exits: [atEnd][]exit{
			// Qwen3-Coder is known to leave out the opening marker, and the end of a value.
			outside:     {{hermesOpen, atStart}, {"<function=", atName}},
			atStart:     {{"<function=", atName}},
			atName:      {{">", atArguments}},
			atArguments: {{"<parameter=", atKey}, {"</function>", afterCall}},
			atKey:       {{">", atValue}},
			atValue:     {{"</parameter>", atArguments}, {"\n<parameter=", atKey}, {"\n</function>\n" + hermesClose, atEnd}},
			afterCall:   {{"<function=", atName}, {hermesClose, atEnd}},
		},
	}
	glm = &grammar{
		read: tagged{}.read,
		exits: [atEnd][]exit{
			outside:     {{hermesOpen, atName}},
			atName:      {{"<arg_key>", atKey}, {hermesClose, atEnd}},
			atKey:       {{"</arg_key>", beforeValue}},
			beforeValue: {{"<arg_value>", atValue}},
			atValue:     {{"</arg_value>", atArguments}, {"<arg_key>", broken}},
			atArguments: {{"<arg_key>", atKey}, {hermesClose, atEnd}},
		},
	}
	miniMax = &grammar{
		read: tagged{quotedNames: true}.read,
		exits: [atEnd][]exit{
			outside:     {{miniMaxOpen, atStart}},
			atStart:     {{"<invoke name=", atName}},
			atName:      {{">", atArguments}},
			atArguments: {{"<parameter name=", atKey}, {"</invoke>", afterCall}},
			atKey:       {{">", atValue}},
			atValue:     {{"</parameter>", atArguments}, {"\n<parameter name=", broken}},
			afterCall:   {{"<invoke name=", atName}, {"</minimax:tool_call>", atEnd}},
		},
	}
	gemma = &grammar{
		read: readGemma,
		exits: [atEnd][]exit{
			outside: {{gemmaOpen, atStart}},
			atStart: {{"call:", atName}, {":", atName}},
			atName:  {{"{", atBare}},
			atBare:  {{gemmaQuote, atValue}, {"<tool_call|>", atEnd}},
			atValue: {{gemmaQuote, atBare}},
		},
	}
	grammars = map[Style]*grammar{QwenXML: qwenXML, GLM: glm, MiniMax: miniMax, Gemma: gemma}
)

func (g *grammar) startsTag(at place, c byte) bool {
	return slices.ContainsFunc(g.exits[at], func(e exit) bool { return e.tag[0] == c })
}

func (g *grammar) tags() (tags []string) {
	for _, e := range slices.Concat(g.exits[:]...) {
		if !slices.Contains(tags, e.tag) {
			tags = append(tags, e.tag)
		}
	}
	return tags
}
