"""Writes the tokenizer tests' fixtures: tiny tokenizers, and what Hugging Face makes of texts.

python scripts/tokenizer_fixtures.py
    trains the tokenizers and rewrites internal/runtime/tokenizer/testdata.
python scripts/tokenizer_fixtures.py --out DIR --texts 2000 [--model FOLDER ...] [--corpus FILE]
    writes a larger set, with real tokenizers too, for
    `go test ./internal/runtime/tokenizer -run HuggingFace -fixtures DIR`.
    AutoTokenizer loads a real one, which also gets its added tokens, chats in its template, and the corpus.
"""

import argparse
import json
import random
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chat_fixtures import CONVERSATIONS, render
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

TESTDATA = Path(__file__).resolve().parent.parent / "internal/runtime/tokenizer/testdata"
VERSION = 1
SPACE = "\u2581"
SPECIALS = ["<unk>", "<s>", "</s>"]

TRAINED = [
    "The saw leaves a kerf in the wood, and the wood remembers the saw.",
    "It's thin; they're sure we've cut it, I'm told she'll say he'd not. DON'T, IT'S",
    "def cut(x):\n    if x >= 10:\n        return x[1:]  # half\n\n\treturn {'a': 1}\r\n",
    "In 2024,  12 saws cut   1234567 boards at 3.14 each",
    "Пила оставляет пропил",
    "锯子在木头上留下锯口。",
    "café naïve Straße",
    "        aaaaaaaaaaaaaaaaa \n\n\n  \n ",
]
UNSEEN = [
    "",
    " ",
    "  leading and trailing  ",
    "のこぎりの切り口 톱질한 자리 รอยเลื่อย",
    "أثر المنشار ١٢٣ חתך आरी का चीरा १२",
    "\U0001f600 \U0001f469\u200d\U0001f469\u200d\U0001f467 \U0001f1ef\U0001f1f5 \u2764\ufe0f",
    "e\u0301 A\u030a \u212b \u1112\u1161\u11ab \ufb01 \u00bd\u00b2 \u2167 \uff11\uff12",
    "a" + "\u0301\u0323" * 20 + "\u1112\u1161",
    "\x00\x01\x04\x1b[0m\x1c\x7f\x85\xa0\xad\u2003\u2028\u200b\u3000\ufeff\ufffd",
    f"{SPACE}marked{SPACE}{SPACE} <0x41> \u0120\u010a",
    "CamelCaseHTTPServer path/to/file.go?!...\n/ $5+<6>",
    "<s>one</s> two <s> three</s></s><unk><s",
    "a  <left> b <right>  c  <both>  <both> <left><right>",
    "word sword words word_ (word) éword word",
    "plain  plain<|im_start|>user\nHi<|im_end|>\n<|endoftext|>",
    "it'\u017fo 'LLama \u0130'\u212a",
    "e\u07fd\u0301 a\u0301\u1df9\u0323 \U00011935\U00011930 \u32ff",  # Newer than the normalizer's Unicode.
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


@dataclass
class Recipe:
    """A pipeline in the style of one model family."""

    pre_tokenizer: Any = None
    normalizer: Any = None
    decoder: Any = field(default_factory=decoders.ByteLevel)
    template: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    string_merges: bool = False


def split_bytes(words: str) -> Any:
    return pre.Sequence([pre.Split(Regex(words), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def recipes() -> dict[str, Recipe]:
    fallback = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    unmark = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    stripped = decoders.Sequence([*unmark, decoders.Strip(" ", 1, 0)])
    mark = normalizers.Replace(" ", SPACE)
    cased_words = rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    return {
        "smollm": Recipe(
            pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)]),
            string_merges=True,
        ),
        "llama3": Recipe(
            split_bytes(CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}" + REST),
            template="<s> $A",
            options={"ignore_merges": True},
        ),
        "qwen": Recipe(split_bytes(CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}" + REST), normalizers.NFC()),
        "tekken": Recipe(split_bytes(rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}" + REST)),
        "glm": Recipe(
            split_bytes(CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}" + REST), options={"ignore_merges": True}
        ),
        "minimax": Recipe(
            pre.Sequence(
                [
                    pre.Split(Regex(cased_words + r"|\p{N}{1,3}" + REST.replace("n]*", "n/]*", 1)), "removed", True),
                    pre.ByteLevel(add_prefix_space=False, use_regex=False),
                ]
            ),
            normalizers.NFC(),
        ),
        "llama2": Recipe(
            None, normalizers.Sequence([normalizers.Prepend(SPACE), mark]), stripped, "<s> $A", fallback, True
        ),
        "mistral": Recipe(pre.Metaspace(prepend_scheme="first", split=False), None, stripped, "<s> $A", fallback),
        "gemma": Recipe(pre.Split(" ", "merged_with_previous"), mark, decoders.Sequence(unmark), "<s> $A", fallback),
        "fused_unknowns": Recipe(
            pre.Metaspace(),
            normalizers.NFKC(),
            decoders.Metaspace(),
            "<s> $A </s>",
            {"unk_token": "<unk>", "fuse_unk": True},
        ),
        "split_behaviors": Recipe(
            pre.Sequence(
                [
                    pre.Split(Regex(r"[^\t]+"), "removed", invert=True),
                    pre.Split("a", "merged_with_previous"),
                    pre.Punctuation("contiguous"),
                    pre.Digits(),
                    pre.ByteLevel(add_prefix_space=True),
                ]
            ),
            normalizers.Replace(Regex(r" {3,}"), "  "),
            None,
            options={"unk_token": "<unk>"},
        ),
    }


def train(recipe: Recipe) -> dict[str, Any]:
    tokenizer = Tokenizer(models.BPE(**recipe.options))
    tokenizer.normalizer = recipe.normalizer
    tokenizer.pre_tokenizer = recipe.pre_tokenizer
    tokenizer.decoder = recipe.decoder
    alphabet = pre.ByteLevel.alphabet() if isinstance(recipe.decoder, decoders.ByteLevel) else []
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + 200,
        special_tokens=SPECIALS,
        initial_alphabet=alphabet,
        max_token_length=8,
        show_progress=False,
    )
    tokenizer.train_from_iterator(TRAINED, trainer)
    spec = json.loads(tokenizer.to_str())
    vocab = spec["model"]["vocab"]
    if recipe.options.get("byte_fallback"):
        for byte in range(256):
            vocab[f"<0x{byte:02X}>"] = len(vocab)
    vocab.setdefault("CamelCaseHTTPServer", len(vocab))  # No merge makes it: only ignore_merges finds it.
    spec = json.loads(with_added_tokens(spec, recipe.template).to_str())
    if recipe.string_merges:
        spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    return dict(spec)


def with_added_tokens(spec: dict[str, Any], template: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens([AddedToken("<left>", lstrip=True), AddedToken("<right>", rstrip=True)])
    tokenizer.add_tokens(
        [
            AddedToken("<both>", lstrip=True, rstrip=True, normalized=False),
            AddedToken("</s></s>", normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("plain", normalized=True),
        ]
    )
    if template:
        specials = [(token, tokenizer.token_to_id(token)) for token in SPECIALS]
        frame = processors.TemplateProcessing(single=template, special_tokens=specials)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame])
    return tokenizer


def texts(mixtures: int) -> Iterator[str]:
    """Yields every sample, then seeded mixtures of their fragments."""
    samples = TRAINED + UNSEEN
    yield from samples
    rng = random.Random(1)
    for _ in range(mixtures):
        fragments = []
        for sample in rng.choices(samples, k=rng.randint(1, 5)):
            start = rng.randint(0, len(sample))
            fragments.append(sample[start : start + rng.randint(1, 12)] + rng.choice(["", "", " ", "  ", "\n"]))
        yield "".join(fragments)


def case(tokenizer: Tokenizer, text: str) -> dict[str, Any]:
    framed = tokenizer.encode(text).ids
    return {
        "text": text,
        "ids": tokenizer.encode(text, add_special_tokens=False).ids,
        "decoded": tokenizer.decode(framed, skip_special_tokens=False),
        "skipped": tokenizer.decode(framed, skip_special_tokens=True),
    }


def write(folder: Path, spec: dict[str, Any], mixtures: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(spec, ensure_ascii=False, separators=(",", ":"))
    (folder / "tokenizer.json").write_text(text + "\n", encoding="utf-8")
    write_cases(folder, Tokenizer.from_str(text), texts(mixtures))


def write_cases(folder: Path, tokenizer: Tokenizer, samples: Iterable[str]) -> None:
    cases = ",\n".join(json.dumps(case(tokenizer, sample), separators=(",", ":")) for sample in samples)
    head = f'"version":{VERSION},"size":{tokenizer.get_vocab_size()}'
    (folder / "cases.json").write_text(f'{{{head},"cases":[\n{cases}\n]}}\n', encoding="utf-8")


def chats(template: str | None) -> list[str]:
    results = [render(template, conversation, True) for conversation in CONVERSATIONS] if template else []
    return [result["prompt"] for result in results if "prompt" in result]


def write_published(folder: Path, source: Path, samples: list[str]) -> None:
    """Takes the pipeline that transformers ends up with, since some of its classes build their own."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in source.glob("tokenizer*.json"):
        shutil.copyfile(file, folder / file.name)
    loaded: Any = AutoTokenizer.from_pretrained(source)
    added = [f"{token}a {token} {token}\n{token[:-1]}" for token in loaded.get_added_vocab()]
    write_cases(folder, loaded.backend_tokenizer, [*samples, *added, *chats(loaded.chat_template)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=TESTDATA)
    parser.add_argument("--texts", type=int, default=10, help="random texts beyond the fixed ones")
    parser.add_argument("--model", type=Path, action="append", default=[], help="a folder with a tokenizer.json")
    parser.add_argument("--corpus", type=Path, help="a JSON list of further texts, for the real tokenizers")
    args = parser.parse_args()
    if args.model and args.out == TESTDATA:
        parser.error("--model needs --out: real tokenizers are not committed")
    for name, recipe in recipes().items():
        write(args.out / name, train(recipe), args.texts)
    corpus = json.loads(args.corpus.read_bytes()) if args.corpus else []
    for folder in args.model:
        write_published(args.out / folder.name, folder, [*texts(args.texts), *corpus])


if __name__ == "__main__":
    main()
