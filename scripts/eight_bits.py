"""Quantises a checkpoint to 8 bits, in the layouts that are published. It needs compressed-tensors."""

import json
from collections.abc import Callable
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from compressed_tensors.quantization import QuantizationArgs, fake_quantize, quantize
from compressed_tensors.quantization.utils import calculate_qparams, compute_dynamic_scales_and_zp
from compressed_tensors.utils.match import match_name
from safetensors.torch import load_file, save_file
from torch import Tensor

Config = dict[str, Any]
Tensors = dict[str, Tensor]

BLOCK = 128
BLOCKS: Config = {
    "quant_method": "fp8",
    "fmt": "float8_e4m3fn",
    "activation_scheme": "dynamic",
    "weight_block_size": [BLOCK, BLOCK],
    "modules_to_not_convert": ["gate", "e_score_correction_bias", "lm_head"],
}
PROJECTIONS = ("_proj.weight", ".w1.weight", ".w2.weight", ".w3.weight")


def w8a8(kind: str, strategy: str, static: bool, ignore: str | None = None) -> Config:
    common = {"num_bits": 8, "type": kind, "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": common | {"strategy": strategy, "dynamic": False},
        "input_activations": common | {"strategy": "tensor" if static else "token", "dynamic": not static},
    }
    return {
        "quant_method": "compressed-tensors",
        "format": f"{kind}-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", *([ignore] if ignore else [])],
    }


def in_blocks(weights: Tensor) -> Tensors:
    """Gives the blocks unlike scales, so that a wrong one shows."""
    rows, columns = (min(size, BLOCK) for size in weights.shape)
    blocks = weights.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    scales *= torch.empty_like(scales).uniform_(1, 3)
    return {
        "weight": (blocks / scales).reshape(weights.shape).to(torch.float8_e4m3fn),
        "weight_scale_inv": scales[:, 0, :, 0],
    }


def in_rows(weights: Tensor, rules: QuantizationArgs) -> Tensors:
    rows = weights if rules.strategy == "channel" else weights.flatten()
    scales, zeros = calculate_qparams(rows.amin(-1, keepdim=True), rows.amax(-1, keepdim=True), rules)
    scales = scales.bfloat16()
    return {
        "weight": quantize(weights, scales.float(), zeros, rules, dtype=rules.pytorch_dtype()),
        "weight_scale": scales,
    }


def quantise(folder: Path, quantization: Config) -> None:
    """Rewrites a folder. Static scales are drawn, one for each input, and clip a few activations."""
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    inputs = activation_rules(folder)
    static: dict[tuple[str, bool], Tensor] = {}
    for name in [name for name in tensors if name.endswith(PROJECTIONS)]:
        module = name.removesuffix(".weight")
        if any(match_name(module, pattern) for pattern in quantization.get("ignore", [])):
            continue
        if inputs is None:
            parts = in_blocks(tensors[name].float())
        else:
            parts = in_rows(
                tensors[name].float(), QuantizationArgs(**quantization["config_groups"]["group_0"]["weights"])
            )
        if inputs is not None and not inputs.dynamic:
            owner, kind = module.rsplit(".", 1)
            reach = static.setdefault((owner, kind in ("o_proj", "down_proj")), torch.empty(1).uniform_(3, 6))
            parts["input_scale"] = calculate_qparams(-reach, reach, inputs)[0].bfloat16()
        tensors |= {f"{module}.{part}": tensor.contiguous() for part, tensor in parts.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def activation_rules(folder: Path) -> QuantizationArgs | None:
    groups = json.loads((folder / "config.json").read_text()).get("quantization_config", {}).get("config_groups")
    return QuantizationArgs(**groups["group_0"]["input_activations"]) if groups else None


def input_scale(x: Tensor, rules: QuantizationArgs, static: Tensor | None) -> Tensor:
    scale: Tensor = compute_dynamic_scales_and_zp(x, rules, torch.nn.Module())[0] if static is None else static
    return scale.to(x.dtype)


def round_experts(model: Any, folder: Path) -> None:
    """Has experts round their activations as any other matrix does, which transformers leaves out."""
    rules = activation_rules(folder)
    if rules is None:
        return
    tensors = load_file(folder / "model.safetensors")

    def project(module: str, x: Tensor, picked: Tensor) -> Tensor:
        scale = input_scale(x, rules, tensors.get(f"{module}.input_scale"))
        model.on_rounding(x, scale, picked)
        weights = tensors[f"{module}.weight"].to(x.dtype) * tensors[f"{module}.weight_scale"].to(x.dtype)
        result: Tensor = fake_quantize(x, scale, None, rules) @ weights.T
        return result

    def forward(experts: Any, x: Tensor, picks: Tensor, shares: Tensor) -> Tensor:
        path, total = experts.path, torch.zeros_like(x)
        for expert in picks.unique().tolist():
            picked = (picks == expert).any(-1)
            gate, up = (project(f"{path}.{expert}.{kind}_proj", x, picked) for kind in ("gate", "up"))
            result = project(f"{path}.{expert}.down_proj", torch.nn.functional.silu(gate) * up, picked)
            total += (result * (shares * (picks == expert)).sum(-1, keepdim=True)).to(x.dtype)
        return total

    model.on_rounding = lambda *_: None
    for path, module in model.named_modules():
        if path.endswith(".experts"):
            module.path, module.forward = path, MethodType(forward, module)


def write_roundings(model: Any, folder: Path, run: Callable[[], object], tokens: int) -> None:
    """Saves each different row that a run rounds for its first tokens, with its scale in a last column."""
    rules = activation_rules(folder)
    if rules is None:
        return
    rows: dict[int, list[Tensor]] = {}

    def keep(x: Tensor, scale: Tensor, picked: Tensor) -> None:
        row = torch.cat([x, scale.reshape(-1, 1).expand(len(x), 1)], 1)
        rows.setdefault(x.shape[1], []).append(row[:tokens][picked[:tokens]])

    def keep_all(module: Any, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].flatten(0, -2)
        keep(x, input_scale(x, rules, getattr(module, "input_scale", None)), torch.ones(len(x), dtype=torch.bool))

    hooks = [m.register_forward_pre_hook(keep_all) for m in model.modules() if hasattr(m, "weight_scale")]
    unheard, model.on_rounding = model.on_rounding, keep
    run()
    model.on_rounding = unheard
    for hook in hooks:
        hook.remove()
    (folder / "roundings").mkdir()
    tensors = {str(width): torch.cat(parts).unique(dim=0) for width, parts in rows.items()}
    save_file(tensors, folder / "roundings/model.safetensors")
