package toolcall

// Piece is a part of an answer: a whole call, or else some content.
type Piece struct {
	Content string
	Call    *Call
}

type state int

const (
	inText state = iota
	beforeObject
	inObject
	afterObject
	inTags
)

// Parser splits an answer into content and calls. It reads byte by byte, so the result does
// not depend on how the text is cut, and the time is linear.
//
// Blank space before a call, or after the last one, belongs to the call. All other text that is
// not a well-formed call comes back as content, markers included.
type Parser struct {
	style       Style
	grammar     *grammar // nil for the styles that write JSON
	types       Types
	open, close string
	state       state

	held    []byte // text that may yet turn out to be part of a call
	matched int    // bytes at the end of held that start the marker awaited
	object  int    // where in held the object starts
	marked  bool   // a marker came before the object
	scanner objectScanner
	call    *Call // read, and awaiting its closing marker
	tags    *tagScanner

	afterCall, afterContent bool // which was given out last

	content []byte
	pieces  []Piece
}

// NewParser returns a parser for one answer.
func NewParser(style Style, types Types) *Parser {
	p := &Parser{style: style, grammar: grammars[style], types: types, open: pythonTag}
	if style == Hermes {
		p.open, p.close = hermesOpen, hermesClose
	}
	return p
}

// Next returns the pieces that more text settles. If the text has whole characters, so do they.
func (p *Parser) Next(text string) []Piece {
	if p.style == None {
		p.content = append(p.content, text...)
	} else {
		p.read(text)
	}
	return p.settled()
}

// Flush ends the answer. A call that is otherwise whole needs no closing marker.
func (p *Parser) Flush() []Piece {
	switch {
	case p.state == afterObject:
		p.accept()
	case p.state == inTags:
		p.endTags()
	case p.state == inText && p.matched == 0 && p.afterCall:
		p.reset()
	default:
		p.release()
	}
	return p.settled()
}

func (p *Parser) read(text string) {
	for i := range len(text) {
		for !p.take(text[i]) {
			p.giveUp()
		}
	}
}

// take reads a byte, or reports that it cannot continue what is held.
func (p *Parser) take(c byte) bool {
	switch {
	case p.state == inObject:
		return p.takeObject(c)
	case p.state == inTags:
		return p.takeTags(c)
	case p.matched == 0 && isSpace(c):
		p.held = append(p.held, c)
		return true
	case p.grammar != nil && p.grammar.startsTag(outside, c):
		p.state, p.tags = inTags, &tagScanner{grammar: p.grammar}
		return p.takeTags(c)
	case p.state == beforeObject:
		return c == '{' && p.startObject(true)
	case p.state == afterObject:
		return p.takeMarker(c, p.close, p.accept)
	case p.matched > 0 || c == p.open[0]:
		return p.takeMarker(c, p.open, func() { p.state = beforeObject })
	case p.style == Llama && c == '{' && !p.afterContent:
		return p.startObject(false)
	}
	p.held = append(p.held, c)
	if joins := p.style == Llama && c == ';' && p.afterCall; !joins {
		p.release()
	}
	return true
}

func (p *Parser) takeMarker(c byte, marker string, whole func()) bool {
	if c != marker[p.matched] {
		return false
	}
	p.held = append(p.held, c)
	if p.matched++; p.matched == len(marker) {
		p.matched = 0
		whole()
	}
	return true
}

func (p *Parser) takeTags(c byte) bool {
	if !p.tags.take(c) {
		return false
	}
	if p.held = append(p.held, c); p.tags.place == atEnd {
		p.endTags()
	}
	return true
}

func (p *Parser) endTags() {
	if calls := p.tags.finish(p.types); calls != nil {
		p.give(calls...)
	} else {
		p.release()
	}
}

func (p *Parser) startObject(marked bool) bool {
	p.state, p.object, p.marked, p.scanner = inObject, len(p.held), marked, objectScanner{}
	return p.takeObject('{')
}

func (p *Parser) takeObject(c byte) bool {
	if !p.scanner.take(c) {
		return false
	}
	p.held = append(p.held, c)
	if p.scanner.depth > 0 {
		return true
	}
	switch p.call = readCall(p.held[p.object:], p.marked); {
	case p.call == nil:
		p.release()
	case p.close == "":
		p.accept()
	default:
		p.state = afterObject
	}
	return true
}

// giveUp makes content of what is held. What began as another tag may begin an opening marker.
func (p *Parser) giveUp() {
	again := ""
	if p.state == afterObject {
		again = p.close[:p.matched]
	} else if p.state == inTags && p.tags.place != outside {
		again = string(p.tags.tag)
	}
	p.held = p.held[:len(p.held)-len(again)]
	p.release()
	p.read(again)
}

func (p *Parser) release() {
	p.content = append(p.content, p.held...)
	p.afterCall, p.afterContent = false, true
	p.reset()
}

func (p *Parser) accept() { p.give(*p.call) }

func (p *Parser) give(calls ...Call) {
	p.endContent()
	for i := range calls {
		p.pieces = append(p.pieces, Piece{Call: &calls[i]})
	}
	p.afterCall, p.afterContent = true, false
	p.reset()
}

func (p *Parser) reset() { p.state, p.held, p.matched = inText, p.held[:0], 0 }

func (p *Parser) endContent() {
	if len(p.content) > 0 {
		p.pieces = append(p.pieces, Piece{Content: string(p.content)})
		p.content = p.content[:0]
	}
}

func (p *Parser) settled() []Piece {
	p.endContent()
	pieces := p.pieces
	p.pieces = nil
	return pieces
}
