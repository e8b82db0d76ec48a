"""Compares `kerf run` with transformers in float32, on ten prompts, raw and as chats.

python bench/parity.py bin/kerf HuggingFaceTB/SmolLM2-135M-Instruct --device cpu

Flags that this script does not know go to `kerf run`. The exit status is 1 if a prompt disagrees.

transformers makes one pass over each prompt and Kerf's answer. If every token of the answer is
the likeliest after those before it, greedy decoding in transformers gives that same answer.

Prompt ids are compared with those that transformers makes from the model's tokenizer.json.
AutoTokenizer may rebuild the steps from a class instead: for SmolLM2, transformers 5.17 drops the
one that splits digits. Prompts whose ids it changes are marked, and do not fail.
"""

import argparse
import sys
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from common import answers, new_parser
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

PROMPTS = {
    "question": "Why is the sky blue in the daytime and red at sunset?",
    "chinese": "请用三句话介绍一下长城的历史。",
    "cyrillic": "Напиши короткий рассказ о зиме. Ελληνικά γράμματα: αβγ.",
    "arabic-hindi": "ما هي عاصمة مصر؟ भारत की राजधानी क्या है?",
    "emoji": "Tell this story in words: 👩‍👩‍👧 🚀🌕 🇯🇵 ❤️ 👍🏽",
    "python": 'def fibonacci(n: int) -> int:\n    """Returns the nth number."""\n    if n < 2:\n',
    "go": 'func main() {\n\tfor i := 0; i < 10; i++ {\r\n\t\tfmt.Printf("%d\'s\\n", i)\n',
    "spaces": "   Name      Age    City  \n\n\n  Zoë        31     São Paulo    ",
    "numbers": "1234567 + 89.0625 = 1234656.0625; ½ × 3e-4 ≈ 0.00015, so I'd say they're",
    "long": " ".join(f"On day {day} the ferry carried {day * 37 % 101} people." for day in range(1, 25)),
}

Answer = dict[str, Any]


@dataclass
class Comparison:
    name: str
    prompt_tokens: int
    same_prompt: bool
    same_auto_prompt: bool
    tokens: int
    # The position of each token that is not transformers' choice, and how far it trails that.
    margins: dict[int, float]
    largest_gap: float

    def agrees(self, tokens: int, tolerance: float) -> bool:
        close = all(gap <= tolerance for gap in [self.largest_gap, *self.margins.values()])
        return self.same_prompt and self.tokens == tokens and close

    def describe(self, tolerance: float) -> str:
        notes = "".join(
            f"; token {position} {'is a near tie' if margin <= tolerance else 'DIFFERS'}, margin {margin:.5f}"
            for position, margin in self.margins.items()
        )
        if not self.same_auto_prompt:
            notes += "; AutoTokenizer's ids differ"
        return (
            f"{self.name:<18} {self.prompt_tokens:>4} prompt ids {'equal' if self.same_prompt else 'DIFFER'}; "
            f"{self.tokens - len(self.margins)}/{self.tokens} tokens; "
            f"log-probabilities within {self.largest_gap:.5f}{notes}"
        )


def compare(model: Any, name: str, answer: Answer, ids: list[int], auto_ids: list[int]) -> Comparison:
    prompt, tokens = answer["prompt_tokens"], answer["tokens"]
    with torch.inference_mode():
        logits = model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=len(tokens)).logits[0]
    logprobs = logits.double().log_softmax(-1)
    chosen = logprobs[range(len(tokens)), tokens]
    best, likeliest = logprobs.max(-1)
    return Comparison(
        name=name,
        prompt_tokens=len(prompt),
        same_prompt=prompt == ids,
        same_auto_prompt=prompt == auto_ids,
        tokens=len(tokens),
        margins={i: float(best[i] - chosen[i]) for i, token in enumerate(tokens) if token != likeliest[i]},
        largest_gap=float((chosen - torch.tensor(answer["logprobs"])).abs().max()),
    )


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = new_parser(__doc__)
    parser.add_argument("kerf", help="the path of the kerf binary")
    parser.add_argument("model", help="a folder or a Hugging Face name")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--tolerance", type=float, default=0.02, help="for log-probabilities and near ties")
    return parser.parse_known_args()


def chat_ids(tokenizer: Any, prompt: str) -> list[int]:
    messages = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]


def cases(command: list[str], model: str) -> list[tuple[str, Answer, list[int], list[int]]]:
    """Returns each case's name, Kerf's answer, and the prompt's ids from tokenizer.json and from AutoTokenizer."""
    raw = answers(command, [{"prompt": prompt} for prompt in PROMPTS.values()])
    tokenizer, auto = PreTrainedTokenizerFast.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    found = []
    for (name, prompt), answer in zip(PROMPTS.items(), raw, strict=True):
        found.append((f"raw/{name}", answer, tokenizer.encode(prompt), auto.encode(prompt)))
        if tokenizer.chat_template:
            chat = answers([*command, "--", prompt])[0]
            found.append((f"chat/{name}", chat, chat_ids(tokenizer, prompt), chat_ids(auto, prompt)))
    return found


def main() -> int:
    args, flags = parse_arguments()
    transformers.logging.disable_progress_bar()
    command = [args.kerf, "run", args.model, "--json", "--temperature", "0", "--ignore-eos"]
    answered = cases([*command, "--max-tokens", str(args.max_tokens), *flags], args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    comparisons = [compare(model, *case) for case in answered]
    for comparison in comparisons:
        print(comparison.describe(args.tolerance))
    agreeing = sum(c.agrees(args.max_tokens, args.tolerance) for c in comparisons)
    others, tokens = sum(len(c.margins) for c in comparisons), sum(c.tokens for c in comparisons)
    print(
        f"{agreeing} of {len(comparisons)} prompts agree with transformers {transformers.__version__}; "
        f"{others} of {tokens} tokens are not its choice; "
        f"log-probabilities are within {max(c.largest_gap for c in comparisons):.5f}; "
        f"AutoTokenizer's ids differ for {sum(not c.same_auto_prompt for c in comparisons)} prompts"
    )
    return 0 if agreeing == len(comparisons) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"parity: {error}")
