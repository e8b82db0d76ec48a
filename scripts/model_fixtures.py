"""Writes a tiny seeded checkpoint for each architecture, and the logits that transformers gives for it.

python scripts/model_fixtures.py [NAME ...]
    rewrites those folders of internal/runtime/parity/testdata, or all of them and internal/runtime/cpu/testdata/llama.
"""

import copy
import json
import shutil
import sys
import zlib
from pathlib import Path
from typing import Any

import eight_bits
import torch
import transformers
from architectures import BASE, FIXTURES, LLAMA3, VOCAB, Config, Fixture, rope
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoConfig, DynamicCache

RUNTIME = Path(__file__).resolve().parent.parent / "internal/runtime"
FOLDER = RUNTIME / "parity/testdata"
VERSION = 1
TOKENS = 56
# A token's experts must stay the same when its router's input changes by this share, in every trial.
ROUTER_NOISE, ROUTER_TRIALS = 0.04, 48
BF16_RUNS, NUDGED_RUNS = 8, 64
# A fixture with 8-bit activations keeps those of so many tokens, as they were before their rounding.
GUIDED_TOKENS = 19
# The case with given embeddings has an image of this many rows and columns, after so many tokens.
IMAGE_START, IMAGE_ROWS, IMAGE_COLUMNS = 7, 3, 4


def draw_weights(model: Any) -> None:
    """Draws weights large enough that attention is sharp, so that a wrong angle or head shows."""
    family = model.config.model_type
    offset = 1.0 if family.startswith(("gemma2", "gemma3")) else 0.0
    for name, weights in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            weights.uniform_(-0.2, 0.2)
        elif name.endswith("bias"):
            weights.normal_(0, 0.5)
        elif weights.ndim == 1:
            weights.uniform_(0.5 - offset, 1.5 - offset)
            if name.endswith("router.scale"):
                weights *= len(weights) ** 0.5
            # Gemma 4 does not scale its scores, and leaves that to these gains.
            if family.startswith("gemma4") and name.endswith("q_norm.weight"):
                weights /= len(weights) ** 0.5
        else:
            weights.normal_(0, 1.5 / weights.shape[-1] ** 0.5)


def write_checkpoint(fixture: Fixture, folder: Path) -> None:
    kind = getattr(transformers, fixture.architecture)
    model = kind(AutoConfig.for_model(kind.config_class.model_type, **copy.deepcopy(fixture.config)))
    draw_weights(model)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if fixture.publish:
        tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
        fixture.publish(tensors)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    if fixture.quantization:
        eight_bits.quantise(folder, fixture.quantization)


def load(architecture: str, folder: Path, dtype: torch.dtype) -> Any:
    """Reads a checkpoint to compute in any type, with the embedding scales that bf16 gives."""
    kind = getattr(transformers, architecture)
    model, report = kind.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"{folder} lacks {report['missing_keys']}")
    for name, buffer in model.named_buffers():
        if name.endswith("embed_scale"):
            buffer.copy_(buffer.bfloat16())
    eight_bits.round_experts(model, folder)
    return model


class Text:
    """A case of tokens alone."""

    router_noise = ROUTER_NOISE
    start = 0

    def logits(self, model: Any, tokens: Tensor) -> Tensor:
        positions = self.start + torch.arange(len(tokens))
        logits: Tensor = model(tokens[None], position_ids=positions[None], use_cache=False).logits[0]
        return logits.float()

    def fields(self, tokens: Tensor) -> Config:
        return {"name": "text"}

    def distance(self, model: Any, tokens: Tensor, logits: Tensor) -> float:
        return round(float((self.logits(model, tokens) - logits).abs().max()), 4)

    def error(self, rounded: Any, tokens: Tensor, logits: Tensor) -> float:
        """Returns the worst of several runs. RoPE sees only distances, so another start changes only the rounding."""
        runs = [copy.copy(self) for _ in range(BF16_RUNS)]
        for start, run in enumerate(runs):
            run.start = start
        return max(run.distance(rounded, tokens, logits) for run in runs)


class HalfCache(DynamicCache):
    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        return super().update(keys.half().to(keys.dtype), values.half().to(values.dtype), *args, **kwargs)


class EightBitText(Text):
    """Text for 8-bit activations, which the least change tips over to the next level. So it has Kerf's f16 cache."""

    # FP8 has three bits of fraction, and several roundings come before a router.
    router_noise = 0.2

    def logits(self, model: Any, tokens: Tensor) -> Tensor:
        logits: Tensor = model(tokens[None], past_key_values=HalfCache()).logits[0]
        return logits.float()

    def error(self, rounded: Any, tokens: Tensor, logits: Tensor) -> float:
        """Returns the worst of many runs, whose embeddings differ in their last place."""

        def nudge(_module: Any, _inputs: Any, x: Tensor) -> Tensor:
            return (x * (1 + torch.finfo(x.dtype).eps * (2 * torch.rand(x.shape) - 1))).to(x.dtype)

        with rounded.get_input_embeddings().register_forward_hook(nudge):
            return max(self.distance(rounded, tokens, logits) for _ in range(NUDGED_RUNS))

    def fields(self, tokens: Tensor) -> Config:
        return {"name": "text", "tips": True}


class Image(Text):
    """A case with an image's embeddings, places and features. A patch's token picks its values."""

    def __init__(self, model: Any) -> None:
        layers = 1 + len(model.config.vision_config.deepstack_visual_indexes)
        self.values = torch.randn(layers, VOCAB, model.config.text_config.hidden_size).bfloat16().float()
        grid = [[0, row, column] for row in range(IMAGE_ROWS) for column in range(IMAGE_COLUMNS)]
        self.patches = slice(IMAGE_START, IMAGE_START + len(grid))
        self.places = torch.arange(TOKENS)[:, None].repeat(1, 3)
        self.places[self.patches] = IMAGE_START + torch.tensor(grid)
        self.places[self.patches.stop :] += max(IMAGE_ROWS, IMAGE_COLUMNS) - len(grid)

    def logits(self, model: Any, tokens: Tensor) -> Tensor:
        embeddings, mask = model.get_input_embeddings()(tokens), torch.zeros(TOKENS, dtype=torch.bool)
        given = self.values[:, tokens[self.patches]].to(embeddings.dtype)
        embeddings[self.patches], mask[self.patches] = given[0], True
        hidden = model.model.language_model(
            inputs_embeds=embeddings[None],
            position_ids=self.start + self.places.T[:, None],
            visual_pos_masks=mask[None],
            deepstack_visual_embeds=list(given[1:]),
            use_cache=False,
        ).last_hidden_state
        logits: Tensor = model.lm_head(hidden[0])
        return logits.float()

    def fields(self, tokens: Tensor) -> Config:
        given: list[Config] = [{"place": place} for place in self.places.tolist()]
        for entry, token in zip(given[self.patches], tokens[self.patches], strict=True):
            entry["embedding"], *entry["features"] = self.values[:, token].tolist()
        return {"name": "image", "given": given}


def near_ties(model: Any, case: Text, tokens: Tensor) -> Tensor:
    """Returns for each token whether rounding could change its experts in any layer."""
    close = torch.zeros(len(tokens), dtype=torch.bool)

    def shake(router: Any, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].reshape(len(tokens), -1)
        noise = torch.randn(ROUTER_TRIALS, *rows.shape, generator=torch.Generator().manual_seed(1))
        picked = router.forward((rows * (1 + case.router_noise * noise)).flatten(0, 1), *inputs[1:])[2]
        changed = picked.sort().values.unflatten(0, (ROUTER_TRIALS, -1)) != outputs[2].sort().values
        close.logical_or_(changed.any(-1).any(0))

    hooks = [m.register_forward_hook(shake) for m in model.modules() if type(m).__name__.endswith("Router")]
    case.logits(model, tokens)
    for hook in hooks:
        hook.remove()
    return close


def draw_tokens(model: Any, case: Text) -> Tensor:
    tokens = torch.randint(VOCAB, (TOKENS,))
    while (close := near_ties(model, case, tokens)).any():
        tokens[close] = torch.randint(VOCAB, (int(close.sum()),))
    return tokens


def write_adapter(fixture: Fixture, folder: Path) -> None:
    """Draws both matrices of each pair, since PEFT starts one at zero."""
    base = load(fixture.architecture, folder, torch.float32)
    base.name_or_path = ""  # or this machine's path would be saved
    model: Any = get_peft_model(
        base, LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=3, target_modules=fixture.adapted)
    )
    for name, weights in model.named_parameters():
        if "lora_" in name:
            weights.normal_(0, 0.15)
    model.peft_config["default"].target_modules = fixture.adapted  # a set's order changes between runs
    model.to(torch.bfloat16).save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter/README.md").unlink()


def expectation(case: Text, exact: Any, rounded: Any) -> Config:
    tokens = draw_tokens(exact, case)
    logits = case.logits(exact, tokens)
    error = case.error(rounded, tokens, logits)
    rows = logits.double().round(decimals=4).tolist()
    return case.fields(tokens) | {"tokens": tokens.tolist(), "bf16_error": error, "logits": rows}


def write_expectations(fixture: Fixture, folder: Path) -> None:
    models = [load(fixture.architecture, folder, dtype) for dtype in (torch.float32, torch.bfloat16)]
    text = EightBitText() if eight_bits.activation_rules(folder) else Text()
    kinds = [text, Image(models[0])] if fixture.architecture.startswith("Qwen3VL") else [text]
    cases = [expectation(case, *models) for case in kinds]
    tokens = torch.tensor(cases[0]["tokens"])
    eight_bits.write_roundings(models[0], folder, lambda: text.logits(models[0], tokens), GUIDED_TOKENS)
    if fixture.adapted:
        write_adapter(fixture, folder)
        adapted = [PeftModel.from_pretrained(model, folder / "adapter") for model in models]
        cases.append(expectation(text, *adapted) | {"name": "adapter", "adapter": "adapter"})
    write_json(folder, {"cases": cases})


def write_json(folder: Path, fields: Config) -> None:
    expected = {"version": VERSION, "transformers": transformers.__version__} | fields
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def write_long_llama() -> None:
    """Writes the Llama that adapters are tested on, with log-probabilities around the ends of pages and far on."""
    folder, lengths = RUNTIME / "cpu/testdata/llama", [1, 2, 15, 16, 17, 33, 64, 100, 177, 256, 257, 300]
    config = (
        BASE | rope("llama3", 5000.0, **LLAMA3) | {"vocab_size": 96, "hidden_size": 64, "max_position_embeddings": 512}
    )
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **config))
    draw_weights(model)
    model.to(torch.bfloat16).save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = torch.randint(config["vocab_size"], (lengths[-1],))
    logprobs = model(tokens[None]).logits[0].double().log_softmax(-1)
    after = [{"length": n, "logprobs": logprobs[n - 1].round(decimals=5).tolist()} for n in lengths]
    write_json(folder, {"tokens": tokens.tolist(), "after": after})


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    for name in sys.argv[1:] or FIXTURES:
        torch.manual_seed(zlib.crc32(name.encode()))
        write_checkpoint(FIXTURES[name], FOLDER / name)
        write_expectations(FIXTURES[name], FOLDER / name)
    if not sys.argv[1:]:
        write_long_llama()


if __name__ == "__main__":
    main()
