"""Compares `kerf run` with PEFT in float32, on seeded LoRA adapters that share a batch with the base model.

python bench/adapters.py bin/kerf HuggingFaceTB/SmolLM2-135M-Instruct --device cpu

Flags that this script does not know go to `kerf run`. The exit status is 1 if an adapter disagrees.

Kerf answers random token ids greedily, with the 20 likeliest tokens at each step. PEFT reads each saved
folder and makes one pass over the prompt and that answer. Each line gives the largest and the mean difference
of those log-probabilities from PEFT's, and from the base model's, which shows how much the adapter matters.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from common import answers, new_parser
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

BASE = "base"
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
ADAPTERS: dict[str, dict[str, Any]] = {
    "q-v": {"r": 8, "lora_alpha": 32, "target_modules": ["q_proj", "v_proj"]},
    "all-linear": {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"},
    "rslora-64": {"r": 64, "lora_alpha": 16, "use_rslora": True, "target_modules": LINEAR, "layers_to_transform": 1},
    "patterns": {
        "r": 5,
        "target_modules": r".*\.(k|o|gate|down)_proj",
        "rank_pattern": {"down_proj": 24, r"0\.self_attn\..*": 1},
        "alpha_pattern": {"gate_proj": 2.5},
    },
    "embed-head": {"r": 4, "target_modules": ["embed_tokens", "lm_head", "v_proj"]},
    "tied": {"r": 4, "target_modules": ["embed_tokens"], "ensure_weight_tying": True},
}
# Each pair's product has about this share of its matrix's norm.
STRENGTH = 0.1

Answer = dict[str, Any]


def write_adapter(base: Any, folder: Path, settings: dict[str, Any]) -> None:
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", **settings))
    for module in model.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            size = STRENGTH * float(module.weight.std()) / module.scaling["default"] / module.r["default"] ** 0.5
            for name, weights in module.named_parameters():
                if name.startswith("lora_"):
                    weights.normal_(0, size**0.5)
    model.save_pretrained(folder)
    model.unload()


def gaps(model: Any, answer: Answer) -> torch.Tensor:
    prompt, tokens, tops = answer["prompt_tokens"], answer["tokens"], answer["top_logprobs"]
    logits = model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=len(tokens)).logits[0]
    ids = torch.tensor([[likely["token"] for likely in top] for top in tops])
    got = torch.tensor([[likely["logprob"] for likely in top] for top in tops])
    return (logits.double().log_softmax(-1).gather(1, ids) - got).abs()


def gaps_with(base: Any, folder: Path, answer: Answer) -> torch.Tensor:
    model = PeftModel.from_pretrained(base, folder, torch_device="cpu")
    found = gaps(model, answer)
    model.unload()
    return found


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = new_parser(__doc__)
    parser.add_argument("kerf", help="the path of the kerf binary")
    parser.add_argument("model", help="a folder or a Hugging Face name")
    parser.add_argument("--prompt-tokens", type=int, default=70)
    parser.add_argument("--max-tokens", type=int, default=16)
    parser.add_argument("--tolerance", type=float, default=0.02, help="for the mean difference from PEFT")
    return parser.parse_known_args()


def main() -> int:
    args, flags = parse_arguments()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    base = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    base.name_or_path = ""  # or PEFT would ask the hub about it at each save
    prompt = torch.randint(base.config.vocab_size, (args.prompt_tokens,)).tolist()
    command = [args.kerf, "run", args.model, "--json", "--temperature=0", "--ignore-eos", "--top-logprobs=20"]
    agreeing = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, settings in ADAPTERS.items():
            write_adapter(base, folder / name, settings)
        lines = [{"prompt": prompt}] + [{"prompt": prompt, "adapter": str(folder / name)} for name in ADAPTERS]
        replies = answers([*command, f"--max-tokens={args.max_tokens}", *flags], lines)
        print(f"{'':<12}{'from PEFT':>20}{'from the base':>20}\n{'':<12}" + f"{'largest':>10}{'mean':>10}" * 2)
        for name, answer in zip([BASE, *ADAPTERS], replies, strict=True):
            far = gaps(base, answer)
            near = far if name == BASE else gaps_with(base, folder / name, answer)
            agrees = near.mean() <= args.tolerance and (name == BASE or 10 * near.mean() <= far.mean())
            agreeing += bool(agrees)
            figures = "".join(f"{float(x):>10.5f}" for x in (near.max(), near.mean(), far.max(), far.mean()))
            print(f"{name:<12}{figures}{'' if agrees else '  DIFFERS'}")
    print(f"{agreeing} of {len(replies)} agree with PEFT {peft.__version__}")
    return 0 if agreeing == len(replies) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"adapters: {error}")
