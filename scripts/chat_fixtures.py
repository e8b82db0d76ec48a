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
VERSION = 1

Conversation = list[dict[str, str]]

CONVERSATIONS: list[Conversation] = [
    [{"role": "user", "content": "Hello"}],
    [
        {"role": "system", "content": " Be brief.\r\n"},
        {"role": "user", "content": '{{ 1 + 1 }} <b>&"q"</b> \\n \u952f \U0001f600 \x01\x7f\u2028'},
        {"role": "assistant", "content": "<think>\nhm\n</think>\n\nTwo. "},
        {"role": "user", "content": ""},
    ],
]

TEMPLATES = [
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
    # JSON.
    "{{ messages | tojson }}",
    "{{ messages|tojson(indent=2) }}",
    "{{ messages | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{{ {'z': [1, 2.0, 0.5, none, true, []], 'a': {'b': {}}} | tojson(indent=1) }} {{ '| tojson' }}",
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


def render(template: str, messages: Conversation, generate: bool) -> dict[str, Any]:
    untyped_class: Any = PreTrainedTokenizerFast
    tokenizer = untyped_class(tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>")
    try:
        prompt = tokenizer.apply_chat_template(
            messages, chat_template=template, add_generation_prompt=generate, tokenize=False
        )
    except TemplateError as error:
        return {"error": str(error)}
    return {"prompt": prompt}


def case(template: str) -> dict[str, Any]:
    conversations = range(len(CONVERSATIONS)) if "messages" in template else [0]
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
