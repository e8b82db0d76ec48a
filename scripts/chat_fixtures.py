"""Writes the chat tests' fixture: templates, and the prompts that transformers renders from them.

python scripts/chat_fixtures.py
    rewrites internal/runtime/chat/testdata/cases.json.
python scripts/chat_fixtures.py --out FILE --random 2000 [TEMPLATE.jinja ...]
    writes a larger set, with real templates too, for
    `go test ./internal/runtime/chat -run Transformers -cases FILE`.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

CASES = Path(__file__).resolve().parent.parent / "internal/runtime/chat/testdata/cases.json"
VERSION = 2

Conversation = list[dict[str, Any]]

PLAIN: list[Conversation] = [
    [{"role": "user", "content": "Hello"}],
    [
        {"role": "system", "content": " Be brief.\r\n"},
        {"role": "user", "content": '{{ 1 + 1 }} <b>&"q"</b> \\n \u952f \U0001f600 \x01\x7f\u2028'},
        {"role": "assistant", "content": "<think>\nhm\n</think>\n\nTwo. "},
        {"role": "user", "content": ""},
    ],
]

# Keys are out of alphabetical order, and one property has the name of a dictionary's method.
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "order",
            "description": 'Orders <b>"caf\u00e9"</b> & {{ 1 + 1 }}',
            "parameters": {
                "type": "object",
                "properties": {
                    "tip": {"type": "number", "description": "In euros", "minimum": 0, "maximum": 20.0},
                    "items": {"type": "array", "description": "Dishes", "items": {"type": "string"}},
                    "size": {"type": "string", "description": "Of the cup", "enum": ["small", "large"]},
                },
                "required": ["items"],
            },
        },
    },
    {
        "type": "function",
        "function": {"name": "clock", "description": "The time", "parameters": {"type": "object", "properties": {}}},
    },
]
ORDER = {
    "id": "call00001",
    "name": "order",
    "arguments": r'{"tip":1, "items":["th\u00e9\n","{% raw %}\ud83d\ude00"],"tip":2.50,"z":{"b":null,"a":1E21,"c":-0}}',
}
CLOCK = {"id": "call00002", "name": "clock", "arguments": ""}
ASK = {"role": "user", "content": "Tea, please"}
ORDERED = {"role": "tool", "content": '{"ok": "{{ 2 }}"}', "tool_call_id": "call00001"}

WITH_TOOLS: list[Conversation] = [
    [ASK],
    [
        {"role": "system", "content": "Be brief."},
        ASK,
        {"role": "assistant", "content": "", "tool_calls": [ORDER]},
        ORDERED,
    ],
    [
        ASK,
        {"role": "assistant", "content": "Both, then.", "tool_calls": [ORDER, CLOCK]},
        ORDERED,
        {"role": "tool", "content": "noon", "tool_call_id": "call00002", "name": "clock"},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "Thanks"},
    ],
]

CONVERSATIONS: list[dict[str, Any]] = [{"messages": messages} for messages in PLAIN] + [
    {"messages": messages, "tools": TOOLS, "variables": {"date_string": "1 May 2031"}} for messages in WITH_TOOLS
]
CONVERSATIONS += [
    {"messages": PLAIN[1][:3], "variables": {"enable_thinking": False}},
    {"messages": WITH_TOOLS[2][:4], "tools": TOOLS, "variables": {"enable_thinking": True}},
]

TEMPLATES = [
    # Tools, in the manners of Hermes and of Llama 3.1.
    (
        "{%- if tools %}[system]\n<tools>{% for t in tools %}{{ '\\n' }}{{ t | tojson }}{% endfor %}</tools>{% endif %}"
        "{%- for m in messages %}{% if m.role == 'tool' %}"
        "{% if loop.first or messages[loop.index0 - 1].role != 'tool' %}[user]{% endif %}"
        "<tool_response>{{ m.content }}</tool_response>"
        "{% if loop.last or loop.nextitem.role != 'tool' %}{{ eos_token }}{% endif %}"
        "{% else %}[{{ m.role }}]{{ m.content }}{% for c in m.tool_calls %}"
        "{% if c.function is defined %}{% set c = c.function %}{% endif %}"
        '\n<tool_call>\n{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }}}\n</tool_call>'
        "{% endfor %}{{ eos_token }}{% endif %}{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
    ),
    (
        "{{ bos_token }}{{ date_string if date_string is defined else 'no date' }}\n"
        "{% if tools is not none %}{% for t in tools %}{{ t | tojson(indent=4) + '\\n\\n' }}{% endfor %}{% endif %}"
        "{% for m in messages %}{% if 'tool_calls' in m %}"
        "{% if not m.tool_calls | length == 1 %}{{ raise_exception('One call in a turn') }}{% endif %}"
        "{% set f = m.tool_calls[0].function %}"
        "<|python_tag|>{{ '{\"name\": \"' + f.name + '\", \"parameters\": ' + f.arguments | tojson + '}' }}"
        "{% elif m.role == 'tool' %}[ipython]{{ m.content | tojson if m.content is iterable else m.content }}"
        "{% else %}[{{ m.role }}]{{ m.content | trim }}{% endif %}{{ eos_token }}{% endfor %}"
    ),
    (
        "{% for t in tools or [] %}{% for name, p in t.function.parameters.properties.items() %}"
        "{{ name }}: {{ p.type }}; {% endfor %}{% endfor %}{% for m in messages %}{{ m | tojson }}{% endfor %}"
    ),
    # Arguments as tags, as GLM and MiniMax have them, and in Gemma 4's own notation.
    (
        "{% macro shown(c) %}{% if c is string %}{{ c }}{% elif c is iterable and c is not mapping %}list{% endif %}"
        "{% endmacro %}{% set seen = namespace(name=none) %}{% for m in messages %}{% set text = shown(m.content) %}"
        "{{ text.split('</think>')[0].rstrip('\\n').split('<think>')[-1].strip('\\n') }}{{ seen.name is none }}"
        "{{ '/nothink' if enable_thinking is defined and not enable_thinking and not text.endswith('/nothink') }}"
        "{% for c in m.tool_calls %}{% for k, v in c.function.arguments.items() %}<{{ k }}>"
        "{{ v | tojson(ensure_ascii=False) if v is not string else v }}{% endfor %}"
        "{% set seen.name = m.tool_calls[-1].name %}{% endfor %}{% endfor %}"
    ),
    (
        "{% macro write(v, quoted=True) %}{% if v is string %}'{{ v }}'{% elif v is boolean %}{{ v | lower }}"
        "{% elif v is mapping %}{% for k, x in v | dictsort %}{{ k | upper if quoted else k }}:"
        "{{ write(x, quoted=False) }}{{ ',' if not loop.last }}{% endfor %}"
        "{% elif v is sequence %}{% for x in v %}{{ write(x) }};{% endfor %}{% else %}{{ v }}{% endif %}{% endmacro %}"
        "{% for m in messages[::-1] %}{% set captured %}{{ m.get('name') | default('unknown', true) }}{% endset %}"
        "{{ captured | trim }}{% for c in m.get('tool_calls') or [] %}{{ write(c['function']) }}"
        "{% endfor %}{% endfor %}"
    ),
    # Whole conversations, in the manners that model publishers write them.
    (
        "{{ bos_token }}{% for m in messages %}{{ '[' + m['role'] + ']\\n' + m.content | trim + eos_token }}"
        "{% endfor %}{% if add_generation_prompt %}[assistant]\n{% endif %}"
    ),
    (
        "{% for m in messages %}\r\n  {% if m.role == 'user' %}\r\nQ: {{ m.content.strip() }}\r\n  {% else %}\r\n"
        "A: {{ m.content.split('</think>')[-1].lstrip('\\n') }}\r\n  {% endif %}\r\n{% endfor %}\r\nend\r\n"
    ),
    (
        "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
        "{{ raise_exception('Turns must alternate') }}{% endif %}{{ m.content }}{% endfor %}"
    ),
    (
        "{%- set ns = namespace(last=-1) %}{%- for i in range(messages | length - 1, -1, -1) %}"
        "{%- if messages[i].role == 'user' %}{% set ns.last = i %}{% break %}{% endif %}{%- endfor %}"
        "{{ ns.last }} {{ range(3) | list }} {{ range(1, 3) | list }} {{ tools is none }} {{ pad_token is defined }}"
    ),
    "{% macro count(n) -%}\n {{ n }}{% if n %} {{ count(n - 1) }}{% endif %}\n{%- endmacro %}{{ count(3) }}",
    "{% for m in messages %}{% generation %}{{ m.role }}{% endgeneration %} {% endfor %}",
    # What templates do to a tool's schema.
    (
        "{% set d = {'b': 1, 'A_': 2, 'a': 3, 'B': 4} %}{% for k, v in d | dictsort %}{{ k }}{{ v }}{% endfor %} "
        "{% for k, v in d | dictsort(case_sensitive=true) + d | dictsort(reverse=true) %}{{ k }}{% endfor %}"
    ),
    (
        "{{ ['string', none] | map('upper') | list }} {{ none | trim }} {{ ' a' | trim | upper }}{{ absent | lower }} "
        "{{ [{'a': 1}, {}] | map(attribute='a', default=0) | list }} {{ [{}] | map(attribute='a') | first is defined }}"
    ),
    (
        "{% set d = {'t': 'D', 'l': [1], 'in': {'items': 2, 'none': 3} } %}{{ d['t']['type'] is defined }} "
        "{{ d['l']['type'] is defined }} {{ d['in']['items'] }} {{ d['in'][\"none\"] }} "
        "{{ 't' in['t'] }} {{ \"d['t']\" }}"
    ),
    # JSON.
    "{{ messages | tojson }}",
    "{{ messages|tojson(indent=2) }}",
    "{{ messages | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{{ {'z': [1, 2.0, 0.5, none, true, []], 'a': {'b': {}}} | tojson(indent=1) }} {{ '| tojson' }}",
    "{{ none }} {{ 20.0 }} {{ 1234567.5 | string }} {{ none|string }} {{ absent }} {{ true }} {{ [1, 'a'] }}",
    # Whitespace and quoting.
    "a {{ 1 }}{%- if true %}{{ 2 }}\nb{% endif -%}{{ 3 }} c\n\n",
    "  {# note #}\n  {%+ if true +%}\n  x {% endif %}\n\t{{- 1 }} {{ 2 -}} \n y",
    '{% raw %}\n {{ a }} {% if %}\n  {% endraw %}\n \\n "q" { } %}',
    "{{ '\\r\\t\\x41\\u00e9\\101\\q\\'\\\"\\\\n' }}{{ \"}} %} it's\n two\" }}",
]


def random_layout(rng: random.Random) -> str:
    """Returns a run of tags and blank text, to try whitespace control in every combination."""
    parts = []
    for _ in range(rng.randint(2, 6)):
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tag = [f"{{%{left} set a = 1 {right}%}}", f"{{#{left} c {right}#}}", f"{{{{{left} 1 {right.strip('+')}}}}}"]
        parts += [rng.choice(tag), *rng.choices([" ", "\t", "\n", "\r\n", "x"], k=rng.randint(0, 3))]
    rng.shuffle(parts)
    return "".join(parts)


def as_vllm_passes(message: dict[str, Any]) -> dict[str, Any]:
    """Gives a message's calls the shape of OpenAI's API, but with their arguments parsed."""
    calls = [
        {
            "id": call["id"],
            "type": "function",
            "function": {"name": call["name"], "arguments": json.loads(call["arguments"] or "{}")},
        }
        for call in message.get("tool_calls", [])
    ]
    return {**message, "tool_calls": calls} if calls else message


def render(template: str, conversation: dict[str, Any], generate: bool) -> dict[str, Any]:
    untyped_class: Any = PreTrainedTokenizerFast
    tokenizer = untyped_class(tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>")
    try:
        prompt = tokenizer.apply_chat_template(
            [as_vllm_passes(message) for message in conversation["messages"]],
            tools=conversation.get("tools"),
            chat_template=template,
            add_generation_prompt=generate,
            tokenize=False,
            **conversation.get("variables", {}),
        )
    except TemplateError as error:
        return {"error": str(error)}
    return {"prompt": prompt}


def case(template: str) -> dict[str, Any]:
    count = len(CONVERSATIONS) if "tool_calls" in template or "in tools" in template else len(PLAIN)
    conversations = range(count if "messages" in template else 1)
    switches = [False, True] if "add_generation_prompt" in template else [False]
    results = [
        {"conversation": i, "generate": generate, **render(template, CONVERSATIONS[i], generate)}
        for i in conversations
        for generate in switches
    ]
    return {"template": template, "results": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=CASES)
    parser.add_argument("--random", type=int, default=40, help="templates of random whitespace")
    parser.add_argument("templates", type=Path, nargs="*")
    args = parser.parse_args()
    if args.templates and args.out == CASES:
        parser.error("template files need --out: real templates are not committed")
    rng = random.Random(1)
    templates = TEMPLATES + [random_layout(rng) for _ in range(args.random)]
    templates += [path.read_text(encoding="utf-8") for path in args.templates]
    cases = ",\n".join(json.dumps(case(template)) for template in templates)
    head = f'"version": {VERSION}, "conversations": {json.dumps(CONVERSATIONS)}'
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(f'{{{head}, "cases": [\n{cases}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
