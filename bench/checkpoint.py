"""Write a seeded Llama checkpoint in the real format, with a made-up tokenizer as large as its vocabulary."""

import json
import math
import random
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shapes import HEAD_DIM, KV_HEADS, Shape

SHARD_BYTES = 2 << 30
NOISE_BYTES = 16 << 20
BF16_ONE = b"\x80\x3f"
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
WORDS = r"(?i:'s|'t|'re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

Tensors = dict[str, tuple[int, ...]]


def tensors(shape: Shape) -> Tensors:
    """Return the dimensions of every tensor, by name."""
    hidden, queries, keys = shape.hidden, shape.heads * HEAD_DIM, KV_HEADS * HEAD_DIM
    layer: Tensors = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (shape.intermediate, hidden),
        "mlp.up_proj": (shape.intermediate, hidden),
        "mlp.down_proj": (hidden, shape.intermediate),
    }
    found: Tensors = {"model.embed_tokens.weight": (shape.vocab, hidden), "model.norm.weight": (hidden,)}
    found |= {f"model.layers.{i}.{name}.weight": dims for i in range(shape.layers) for name, dims in layer.items()}
    if not shape.tied_head:
        found["lm_head.weight"] = (shape.vocab, hidden)
    return found


def size(dims: tuple[int, ...]) -> int:
    """Return the bytes of a bf16 tensor."""
    return 2 * math.prod(dims)


def noise() -> memoryview:
    """Return seeded bf16 numbers of either sign, from 1/128 to 1/32 in size."""
    data = bytearray(random.Random(1).randbytes(NOISE_BYTES))
    data[1::2] = data[1::2].translate(b"\x3c\xbc" * 128)
    return memoryview(data)


def write_shard(path: Path, contents: Tensors, numbers: memoryview) -> None:
    """Write a safetensors file whose matrices are runs of `numbers`, from seeded places."""
    header, end = {}, 0
    for name, dims in contents.items():
        header[name] = {"dtype": "BF16", "shape": dims, "data_offsets": [end, end + size(dims)]}
        end += size(dims)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    places, longest = random.Random(path.name), len(numbers) // 2
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for dims in contents.values():
            if len(dims) == 1:
                file.write(BF16_ONE * dims[0])
                continue
            for done in range(0, size(dims), longest):
                file.write(numbers[places.randrange(0, longest, 2) :][: min(longest, size(dims) - done)])


def write_weights(folder: Path, shape: Shape) -> None:
    """Write one file, or shards and their index."""
    shards: list[Tensors] = [{}]
    for name, dims in tensors(shape).items():
        if sum(map(size, shards[-1].values())) + size(dims) > SHARD_BYTES:
            shards.append({})
        shards[-1][name] = dims
    files = {f"model-{i + 1:05}-of-{len(shards):05}.safetensors": shard for i, shard in enumerate(shards)}
    if len(shards) == 1:
        files = {"model.safetensors": shards[0]}
    else:
        places = {name: file for file, shard in files.items() for name in shard}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    numbers = noise()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda file: write_shard(folder / file, files[file], numbers), files))


def byte_tokens() -> list[str]:
    """Return the characters that stand for bytes in a byte-level vocabulary."""
    plain = [chr(b) for b in range(256) if chr(b).isprintable() and b != ord(" ")]
    return plain + [chr(256 + i) for i in range(256 - len(plain))]


def tokenizer(tokens: int) -> dict[str, object]:
    """Return a byte-level BPE of that many tokens, whose merges make words of about seven letters."""
    vocab = {token: i for i, token in enumerate(byte_tokens())}
    pieces, merges, choices = [*string.ascii_letters, "Ġ"], [], random.Random(2)
    while len(vocab) < tokens - len(SPECIAL_TOKENS):
        left, right = choices.choice(pieces), choices.choice(pieces)
        if (joined := left + right) not in vocab:
            vocab[joined] = len(vocab)
            merges.append([left, right])
            if len(joined) <= len("four"):
                pieces.append(joined)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False, "trim_offsets": False}
    split = {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Isolated", "invert": False}
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": len(vocab) + i, "content": token, "special": True, **plain} for i, token in enumerate(SPECIAL_TOKENS)
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }


def write(folder: Path, shape: Shape) -> None:
    """Fill a folder with all that `kerf run` reads."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.intermediate,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_DIM,
        "vocab_size": shape.vocab,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": shape.tied_head,
        "eos_token_id": shape.vocab - 1,
    }
    for name, content in {
        "config.json": config,
        "tokenizer.json": tokenizer(shape.vocab),
        "tokenizer_config.json": {"chat_template": CHAT_TEMPLATE},
    }.items():
        (folder / name).write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")
    write_weights(folder, shape)
