"""Writes a tiny model of trains with the example's own export, and the logits that the example gives for it.

PYTHONPATH=python/examples python scripts/trains_fixture.py
"""

import json
from pathlib import Path

import torch
from train_trains import RANKS, Llama, Sizes, byte_tokenizer, export

FOLDER = Path(__file__).parent.parent / "internal/runtime/cpu/testdata/trains"
TEXT = "Tom! No answer. Café"


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model = Llama(Sizes(layers=1, hidden=16, intermediate=32, heads=1, context=64))
    # Large values, so that every rank leaves its mark on the logits, and ones that bf16 holds.
    for name, parameter in model.named_parameters():
        parameter.normal_(1.0 if "norm" in name else 0.0, 0.3)
        parameter.copy_(parameter.bfloat16())
    FOLDER.mkdir(exist_ok=True)
    export(model, FOLDER)
    tokenizer = byte_tokenizer()
    tokenizer.save(str(FOLDER / "tokenizer.json"), pretty=False)
    tokens = tokenizer.encode(TEXT).ids
    mixed = torch.randint(1, RANKS[-1] + 1, (len(tokens),)).tolist()
    cases = []
    for ranks in [*([rank] * len(tokens) for rank in RANKS), mixed]:
        logits = model(torch.tensor([tokens]), torch.tensor(ranks))[0, -1]
        cases.append({"ranks": ranks, "logits": [round(logit, 4) for logit in logits.tolist()]})
    expected = {"version": 1, "text": TEXT, "tokens": tokens, "cases": cases}
    (FOLDER / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
