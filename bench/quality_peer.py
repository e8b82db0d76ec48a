"""Measures llama.cpp's f16, q8_0 and q4_0 caches on a SmolLM2 checkpoint, and prints JSON.

python bench/quality_peer.py MODEL_DIR book.txt --work /tmp/quality

Needs llama-perplexity (conda-forge: llama.cpp) and the Python packages gguf, safetensors and torch.
The weights go into the GGUF as float32, so that the cache is the only thing rounded. llama.cpp scores
the second half of each window, and its KL is against its own f16 cache.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import gguf
from common import new_parser
from safetensors.torch import load_file

# A block of 32 values has one f16 scale.
BITS = {"f16": 16.0, "q8_0": 8.5, "q4_0": 4.5}


def add_tokenizer(writer: gguf.GGUFWriter, model: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((model / "tokenizer.json").read_text(encoding="utf-8"))
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def convert(model: Path, out: Path, dtype: str = "f32", outer_dtype: str | None = None) -> None:
    """Write a GGUF with matrices of dtype, or outer_dtype outside the layers. llama.cpp wants the norms in f32."""
    config = json.loads((model / "config.json").read_text(encoding="utf-8"))
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_tokenizer(writer, model, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(model / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp's RoPE turns adjacent channels, not the two halves of a head.
            tensor = tensor.reshape(-1, 2, head_dim // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        wanted = dtype if ".layers." in name else outer_dtype or dtype
        stored = gguf.GGMLQuantizationType[wanted.upper() if tensor.ndim == 2 else "F32"]
        data = gguf.quantize(tensor.float().numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def find(label: str, log: str) -> str:
    match = re.search(re.escape(label) + r"\s*[:=]\s*([-\d.]+)", log)
    if not match:
        sys.exit(f"llama-perplexity printed no {label!r}:\n{log[-2000:]}")
    return match[1]


def measure(args: argparse.Namespace, cache: str) -> dict[str, Any]:
    command = [args.llama, "-m", args.work / "model.gguf", "-f", args.text, "-c", args.context, "-b", args.context]
    command += ["--chunks", args.windows, "-t", args.threads, "-fa", "on", "-ctk", cache, "-ctv", cache]
    command += ["--kl-divergence-base", args.work / "logits.bin"] + ([] if cache == "f16" else ["--kl-divergence"])
    log = args.work / f"llama-{cache}.log"
    with log.open("w") as file:
        subprocess.run([str(word) for word in command], stdout=file, stderr=file, check=True)
    text = log.read_text(errors="replace")
    if cache == "f16":
        return {"kv": cache, "bits": BITS[cache], "perplexity": float(find("Final estimate: PPL", text))}
    return {
        "kv": cache,
        "bits": BITS[cache],
        "perplexity": float(find("Mean PPL(Q)", text)),
        "kl": float(find("Mean    KLD", text)),
        "top1": float(find("Same top p", text)) / 100,
    }


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="a folder for 1.4 GB of weights and logits")
    parser.add_argument("--llama", default="llama-perplexity")
    parser.add_argument("--context", type=int, default=2048)
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    convert(args.model, args.work / "model.gguf")
    version = subprocess.run([args.llama, "--version"], capture_output=True, text=True, check=True).stderr
    caches = [measure(args, cache) for cache in BITS]
    build = version.partition("version: ")[2].splitlines()[0]
    report = {"build": build, "context": args.context, "windows": args.windows, "caches": caches}
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
