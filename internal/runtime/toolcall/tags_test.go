package toolcall

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// examples are all the call weather.
var examples = map[Style]string{
	QwenXML: "<tool_call>\n<function=weather>\n<parameter=city>\nParis\n</parameter>\n<parameter=days>\n[1,2.50]\n</parameter>\n</function>\n</tool_call>",
	GLM:     "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Paris</arg_value>\n<arg_key>days</arg_key>\n<arg_value>[1,2.50]</arg_value>\n</tool_call>",
	MiniMax: "<minimax:tool_call>\n<invoke name=\"weather\">\n<parameter name=\"city\">Paris</parameter>\n" +
		"<parameter name=\"days\">[1,2.50]</parameter>\n</invoke>\n</minimax:tool_call>",
	Gemma: `<|tool_call>call:weather{city: <|"|>Paris<|"|>, days: [1,2.50]}<tool_call|>`,
}

var weather = call("weather", `{"city":"Paris","days":[1,2.50]}`)

func TestTaggedCalls(t *testing.T) {
	for style, whole := range examples {
		open := style.Markers()[0]
		check(t, style, "So <\n"+whole+"\n"+whole+"\nDone.", text("So <"), weather, weather, text("\nDone."))
		check(t, style, strings.ReplaceAll(whole, "\n", ""), weather)
		unfinished, _, _ := strings.Cut(whole, "city")
		for _, stray := range []string{open, open + " is the tag.", unfinished} {
			check(t, style, stray+whole, text(stray), weather)
		}
		code := " if a < b {\n\t\"x\\n\" & " + open + whole[strings.LastIndex(whole, "<"):] + "\n"
		check(t, style, strings.Replace(whole, "Paris", code, 1), call("weather", fmt.Sprintf(`{"city":%q,"days":[1,2.50]}`, code)))
	}
	check(t, GLM, "<tool_call>now</tool_call>", call("now", "{}"))
	check(t, Gemma, "<|tool_call>call:files:now{}<tool_call|>", call("files:now", "{}"))
	check(t, MiniMax, "<minimax:tool_call><invoke name='a'></invoke>\n<invoke name=b><parameter name=two words></parameter></invoke></minimax:tool_call>",
		call("a", "{}"), call("b", `{"two words":""}`))
	check(t, Gemma, `<|tool_call>call:f{a b :{<|"|>c:d<|"|>:[None,true,{}]},"e":"x ,None,y:z"}<tool_call|>`,
		call("f", `{"a b":{"c:d":[null,true,{}]},"e":"x ,None,y:z"}`))
	check(t, Gemma, `<|tool_call>call:f{xml:lang:<|"|>en<|"|>,"n":1}<tool_call|>`, call("f", `{"xml:lang":"en","n":1}`))
}

func TestSlipsThatHaveOneReading(t *testing.T) {
	whole := examples[QwenXML]
	check(t, QwenXML, "So.\n"+strings.TrimPrefix(whole, hermesOpen), text("So."), weather)
	check(t, QwenXML, strings.ReplaceAll(whole, "</parameter>\n", "")+whole, weather, weather)
	check(t, Gemma, "<|tool_call>:f{unit:degrees C}<tool_call|>", call("f", `{"unit":"degrees C"}`))
}

func TestAValueLeftOpenSwallowsNoOther(t *testing.T) {
	for style, end := range map[Style]string{GLM: "</arg_value>", MiniMax: "</parameter>", Gemma: gemmaQuote} {
		open := strings.Replace(examples[style], "Paris"+end, "Paris", 1)
		check(t, style, open, text(open))
	}
}

func TestAnOfferedFunctionMayHaveAnOddName(t *testing.T) {
	got := parse(t, NewParser(GLM, ReadTypes([]byte(`[{"function": {"name": "a+b"}}]`))), "<tool_call>a+b</tool_call>")
	if diff := cmp.Diff([]Piece{call("a+b", "{}")}, got); diff != "" {
		t.Error(diff)
	}
}

// A call that max_tokens cuts short must not run with some of its arguments.
func TestACutCallIsContentUntilNothingCanBeMissing(t *testing.T) {
	for style, last := range map[Style]string{QwenXML: "</function>", GLM: hermesClose, MiniMax: "</invoke>", Gemma: "}"} {
		whole := examples[style]
		for end := 1; end <= len(whole); end++ {
			if strings.Contains(whole[:end], last) {
				check(t, style, whole[:end], weather)
			} else {
				check(t, style, whole[:end], text(whole[:end]))
			}
		}
	}
	second := "<minimax:tool_call><invoke name=a></invoke><invoke na"
	check(t, MiniMax, second, call("a", "{}"))
	check(t, MiniMax, second+"me=b>", text(second+"me=b>"))
}

func TestMalformedTagsAreContent(t *testing.T) {
	for style, answers := range map[Style][]string{
		QwenXML: {hermes, "<tool_call></tool_call>", "<tool_call><function=></function></tool_call>", "<tool_call><function=f>x</function></tool_call>"},
		GLM: {
			hermes, "<tool_call> </tool_call>", "<tool_call>f<arg_key>a</arg_key></tool_call>", "<tool_call>f<arg_value>1</arg_value></tool_call>",
			"Use <tool_call>...</tool_call> tags", `<tool_call>{"name":"f"}</tool_call>`, "<tool_call>f(a=1)</tool_call>",
		},
		MiniMax: {`<minimax:tool_call><invoke name=""></invoke></minimax:tool_call>`, `<invoke name="f"></invoke>`},
		Gemma: {
			"<|tool_call>call:{}<tool_call|>", "<|tool_call>call:f{a:}<tool_call|>", "<|tool_call>call:f{at:12:30}<tool_call|>",
			"<|tool_call>call:f{a:one, two}<tool_call|>", "<|tool_call>call:f{'a':1}<tool_call|>",
			"<|tool_call>call:f{}{}<tool_call|>", "<|tool_call>f{}<tool_call|>",
		},
	} {
		for _, answer := range answers {
			check(t, style, answer, text(answer))
		}
	}
}

func TestProseAfterAMarkerIsNotKeptWaiting(t *testing.T) {
	for style := range grammars {
		prose := style.Markers()[0] + " is a"
		if diff := cmp.Diff([]Piece{text(prose)}, NewParser(style, nil).Next(prose)); diff != "" {
			t.Errorf("%s:\n%s", style, diff)
		}
	}
}

func TestMarkersHaveEveryTagThatMayBeASpecialToken(t *testing.T) {
	for style, tags := range map[Style][]string{
		GLM:   {hermesOpen, hermesClose, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
		Gemma: {"<|tool_call>", "<tool_call|>", `<|"|>`}, MiniMax: {"<minimax:tool_call>", "</minimax:tool_call>"},
	} {
		for _, tag := range tags {
			if !slices.Contains(style.Markers(), tag) {
				t.Errorf("%s lacks %s", style, tag)
			}
		}
	}
}

func TestSchemasTellStringsFromOtherValues(t *testing.T) {
	const definitions = `"$defs": {"Null": null, "Code": {"enum": ["1", "2"]}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"type": "string"}]}}`
	for _, c := range []struct{ schema, written, inGLM, inQwen string }{
		{`{"type": "string"}`, `12`, `"12"`, ``},
		{`{"type": "STRING"}`, `{"a": 1}`, `"{\"a\": 1}"`, ``},
		{`{"type": "string"}`, `"quoted"`, `"\"quoted\""`, ``},
		{`{"type": "string"}`, `null`, `"null"`, ``},
		{`{"type": "string", "nullable": true}`, `null`, `null`, ``},
		{`{"type": ["string", "null"]}`, `None`, `"None"`, `null`},
		{`{"anyOf": [{"type": "string"}, {"type": "null"}]}`, `7`, `"7"`, ``},
		{`{"oneOf": [{"type": "string"}, {"type": "integer"}]}`, `7`, `7`, ``},
		{`{"type": "integer"}`, ` 12345678901234567890 `, `12345678901234567890`, ``},
		{`{"type": "integer"}`, `twelve`, `"twelve"`, ``},
		{`{"type": "boolean"}`, `True`, `true`, ``},
		{`{"type": "array"}`, `[1,`, `"[1,"`, ``},
		{`{"const": "1"}`, `1`, `"1"`, ``},
		{`{"allOf": [{"$ref": "#/$defs/Code"}]}`, `1`, `"1"`, ``},
		{`{"allOf": [{"type": ["string", "number"]}, {"type": "string"}]}`, `1`, `"1"`, ``},
		{`{"anyOf": [{}, {"type": "null"}]}`, `"hi"`, `"\"hi\""`, ``},
		{`{"$ref": "#/$defs/Loop/anyOf/1"}`, `1`, `"1"`, ``},
		{`{"$ref": "#/$defs/Loop/anyOf/-1/x"}`, `1`, `1`, ``},
		{`{"$ref": "#/$defs/Code/enum/0/x"}`, `1`, `1`, ``},
		{`{"$ref": "#/$defs/Null/x"}`, `1`, `1`, ``},
		{`{"$ref": "#"}`, `1`, `1`, ``},
		{`{"$ref": "#/$defs/Loop"}`, `1`, `"1"`, ``},
		{`{"$ref": "#/$defs/Absent"}`, `1`, `1`, ``},
		{`{"type": {"odd": []}, "nullable": {}}`, `[1]`, `[1]`, ``},
		{`true`, `False`, `"False"`, `false`},
		{`{}`, ``, `""`, ``},
	} {
		types := ReadTypes(fmt.Appendf(nil, `[{"function": {"name": "f", "parameters": {"properties": {"a": %s}, %s}}}]`, c.schema, definitions))
		if c.inQwen == "" {
			c.inQwen = c.inGLM
		}
		for _, way := range []struct {
			style       Style
			frame, want string
		}{
			{GLM, "<tool_call>f<arg_key>a</arg_key><arg_value>%s</arg_value></tool_call>", c.inGLM},
			{QwenXML, "<tool_call><function=f><parameter=a>\n%s\n</parameter></function></tool_call>", c.inQwen},
		} {
			got := parse(t, NewParser(way.style, types), fmt.Sprintf(way.frame, c.written))
			if diff := cmp.Diff([]Piece{call("f", `{"a":`+way.want+"}")}, got); diff != "" {
				t.Errorf("%s, %s as %s:\n%s", way.style, c.written, c.schema, diff)
			}
		}
	}
}

func TestArgumentsAreFoundInComposedSchemas(t *testing.T) {
	const plain = `{"properties": {"a": {"type": "string"}}}`
	for _, parameters := range []string{
		`{"$ref": "#/$defs/Node", "$defs": {"Node": ` + plain + `}}`, `{"anyOf": [{"$ref": "#"}, ` + plain + `]}`,
		`{"allOf": [{}, ` + plain + `]}`, `{"additionalProperties": {"type": "string"}}`,
	} {
		if got := ReadTypes([]byte(`[{"function": {"name": "f", "parameters": ` + parameters + `}}]`))["f"].of("a"); got != stringKind {
			t.Errorf("%s: got %b", parameters, got)
		}
	}
}

// Without a memory of definitions, these would take 2^200 visits.
func TestADefinitionIsReadOnce(t *testing.T) {
	definitions := `"200": {"type": "string"}`
	for i := range 200 {
		definitions += fmt.Sprintf(`, "%d": {"anyOf": [{"$ref": "#/$defs/%d"}, {"$ref": "#/$defs/%[2]d"}]}`, i, i+1)
	}
	types := ReadTypes([]byte(`[{"function": {"name": "f", "parameters": {"properties": {"a": {"$ref": "#/$defs/0"}}, "$defs": {` + definitions + `}}}}]`))
	if got := types["f"].of("a"); got != stringKind {
		t.Errorf("got %b", got)
	}
}
