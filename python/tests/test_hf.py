import copy

import pytest
import torch

transformers = pytest.importorskip("transformers")
from kerf.hf import CompressedCache  # noqa: E402

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
# int8 pages and bf16 results move these models' logits by about a hundredth.
BOUND = 0.03


def make_model(device, family="llama", **options):
    config = transformers.AutoConfig.for_model(family, **{**SIZES, **options})
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").to(device).eval()


def prompts(device, *lengths):
    mask = torch.arange(max(lengths)) >= max(lengths) - torch.tensor(lengths)[:, None]
    return {"input_ids": (torch.randint(1, 96, mask.shape) * mask).to(device), "attention_mask": mask.long().to(device)}


def generate(model, inputs, cache, tokens=3, **options):
    options |= {"max_new_tokens": tokens, "output_logits": True, "return_dict_in_generate": True}
    return model.generate(**inputs, past_key_values=cache, **options)


def error(reference, inputs, result):
    """Compare each step's logits with those of a model that reads the same tokens with no cache."""
    steps = len(result.logits)
    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, steps - 1), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    want = reference(result.sequences[:, :-1], attention_mask=mask, position_ids=positions).logits[:, -steps:]
    return ((torch.stack(result.logits, 1) - want).norm(dim=-1) / want.norm(dim=-1)).max()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("mistral", {"sliding_window": 40}),
        ("gemma2", {"sliding_window": 24, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 16}),
    ],
)
def test_generate_with_left_padding(kernels, device, family, options):
    reference, inputs = make_model(device, family, **options), prompts(device, 79, 5)
    model = copy.deepcopy(reference)
    assert error(reference, inputs, generate(model, inputs, CompressedCache(model, kernels, "int8"))) < BOUND


def test_a_cache_goes_on_grows_and_starts_again(kernels, device, monkeypatch):
    monkeypatch.setattr("kerf.hf.GROWTH_TOKENS", 1)
    reference, inputs = make_model(device), prompts(device, 70, 40)
    model = copy.deepcopy(reference)
    cache = CompressedCache(model, kernels, "int8")
    first, blocks = generate(model, inputs, cache, 2, prefill_chunk_size=24), cache.paged.size[0]
    assert error(reference, inputs, first) < BOUND
    ids = torch.cat([first.sequences, prompts(device, 20, 20)["input_ids"]], 1)
    inputs = {"input_ids": ids, "attention_mask": torch.nn.functional.pad(inputs["attention_mask"], (0, 22), value=1)}
    assert error(reference, inputs, generate(model, inputs, cache, 2)) < BOUND
    assert cache.paged.size[0] > blocks and cache.get_seq_length() == 93

    inputs = prompts(device, 9)
    with pytest.raises(ValueError, match="holds 2 sequences"):
        model(inputs["input_ids"], past_key_values=cache)
    cache.reset()
    assert error(reference, inputs, generate(model, inputs, cache, 2)) < BOUND


def test_sequences_can_be_copied_and_reordered_as_beams_are(kernels, device):
    reference, ids = make_model(device), prompts(device, 71, 71)["input_ids"]
    model = copy.deepcopy(reference)
    cache = CompressedCache(model, kernels, "int8")
    model(ids[:, :-1], past_key_values=cache)
    cache.batch_repeat_interleave(2)
    cache.reorder_cache(torch.tensor([3, 0, 2, 2]))
    ids = ids[[1, 0, 1, 1]]
    got, want = model(ids[:, -1:], past_key_values=cache).logits[:, -1], reference(ids).logits[:, -1]
    assert ((got - want).norm(dim=-1) / want.norm(dim=-1)).max() < BOUND

    inputs, options = prompts(device, 6), {"num_beams": 2, "max_new_tokens": 3}
    beams = model.generate(**inputs, past_key_values=CompressedCache(model, kernels, "int8"), **options)
    assert torch.equal(beams, reference.generate(**inputs, **options))


def test_generate_compiles_once_with_a_max_length(kernels, device):
    reference, inputs = make_model(device, num_hidden_layers=1), prompts(device, 78, 5)
    model = copy.deepcopy(reference)
    config = transformers.CompileConfig(fullgraph=True)
    if device == "cpu":
        config.backend, config.mode, config._compile_all_devices = "aot_eager", None, True
    cache = CompressedCache(model, kernels, "int8", max_length=84)
    torch.compiler.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert error(reference, inputs, generate(model, inputs, cache, 6, compile_config=config)) < BOUND
    assert hasattr(model, "_compiled_call")
    with pytest.raises(ValueError, match="85 tokens are more than the cache's max_length, 84"):
        model(inputs["input_ids"][:, :2], past_key_values=cache)


def test_other_caches_still_work(kernels, device):
    reference, inputs = make_model(device), prompts(device, 9, 4)
    model = copy.deepcopy(reference)
    CompressedCache(model, kernels, "int8")
    assert error(reference, inputs, generate(model, inputs, None)) < 1e-4


def test_what_is_not_supported_is_named(kernels, device):
    model, inputs = make_model(device), prompts(device, 9, 4)
    ids, mask = inputs.values()

    def cache(of=model):
        return CompressedCache(of, kernels, "int8")

    def switched_back():
        made = cache()
        model.set_attn_implementation("sdpa")
        model(ids, past_key_values=made)

    sinks = make_model(device, "gpt_oss", num_local_experts=2, num_experts_per_tok=1)
    differential = make_model(device, "diffllama", num_key_value_heads=2)
    uneven = make_model(device, "gemma4_text", hidden_size_per_layer_input=0)
    for message, mistake in {
        "change the values": lambda: differential(ids, past_key_values=cache(differential)),
        "layers that differ in head_dim": lambda: cache(uneven),
        "padding_side": lambda: model(ids, attention_mask=mask.flip(1), past_key_values=cache()),
        "masks other than": lambda: model(ids, attention_mask=mask[:, None, None].float(), past_key_values=cache()),
        "prompt lookup": lambda: generate(model, {"input_ids": ids[:1]}, cache(), prompt_lookup_num_tokens=2),
        "'sdpa' attention": switched_back,
        "attention sinks": lambda: sinks(ids, past_key_values=cache(sinks)),
        "linear_attention layers": lambda: cache(make_model(device, layer_types=["linear_attention"] * 2)),
        "training": lambda: model.train()(ids, past_key_values=cache()),
    }.items():
        with pytest.raises(NotImplementedError, match=message):
            mistake()
