import pytest
import torch

import kerf

HEADS, KV_HEADS, DIM, PAGE, WIDTH, RINGS = 6, 2, 64, 16, 10, 4
# The most that a row's result may differ, relatively. Rounding to bf16 alone gives 0.002.
ERRORS = {"bf16": 0.008, "int8": 0.015, "vq4": 0.2}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


def make_cache(kernels, device, kv="int8", **options):
    sizes = {"layers": 2, "blocks": RINGS * WIDTH, "rings": RINGS, **options}
    return kerf.PagedCache(kernels, kv, heads=HEADS, kv_heads=KV_HEADS, head_dim=DIM, device=device, **sizes)


class Server:
    """Drives a cache as vLLM would, with shuffled blocks. A sequence's number is its ring."""

    def __init__(self, cache, dtype=torch.bfloat16, window=None, softcap=None):
        self.cache, self.window, self.softcap = cache, window, softcap
        generator = torch.Generator().manual_seed(1)
        self.tables = torch.randperm(RINGS * WIDTH, generator=generator).int().view(RINGS, WIDTH).to(cache.device)
        tokens = torch.randn(RINGS, WIDTH * PAGE, HEADS + 2 * KV_HEADS, DIM, generator=generator)
        self.tokens, self.lengths = tokens.to(cache.device, dtype), [0] * RINGS

    def take(self, chunks):
        """Return the rows, and the tensors of a step, for the next tokens of some sequences."""
        self.places = [(s, self.lengths[s] + i) for s, count in chunks.items() for i in range(count)]
        for s, count in chunks.items():
            self.lengths[s] += count
        rings = self.tensor(list(chunks))
        slots = torch.stack([self.tables[s, p // PAGE] * PAGE + p % PAGE for s, p in self.places]).long()
        rows = torch.stack([self.tokens[place] for place in self.places])
        return rows, self.tables[rings], self.tensor([self.lengths[s] for s in chunks]), slots, rings

    def tensor(self, numbers):
        return torch.tensor(numbers, dtype=torch.int32, device=self.cache.device)

    def decode_rows(self, rows, tables, lengths, slots, rings):
        step = self.cache.plan_decode(tables, lengths, slots, rings=rings, window=self.window)
        queries, keys, values = rows.split([HEADS, KV_HEADS, KV_HEADS], 1)
        self.cache.append(step, 1, keys, values)
        return self.cache.decode(step, 1, queries, softcap=self.softcap)

    def prefill_rows(self, rows, tables, lengths, slots, rings, starts):
        step = self.cache.plan_prefill(tables, lengths, starts, rows.shape[0], slots, rings=rings, window=self.window)
        queries, keys, values = rows.split([HEADS, KV_HEADS, KV_HEADS], 1)
        self.cache.append(step, 1, keys, values)
        return self.cache.prefill(step, 1, queries, softcap=self.softcap)

    def decode(self, *sequences, run=None):
        return (run or self.decode_rows)(*self.take(dict.fromkeys(sequences, 1)))

    def prefill(self, chunks, run=None):
        return (run or self.prefill_rows)(*self.take(chunks), self.tensor([0, *chunks.values()]).cumsum(0))

    def errors(self, out):
        """Compare the last step's rows with attention in float64."""
        want = []
        for s, position in self.places:
            seen = self.tokens[s, max(0, position + 1 - (self.window or 1 << 20)) : position + 1].double()
            keys, values = seen[:, HEADS:].repeat_interleave(HEADS // KV_HEADS, 1).chunk(2, 1)
            scores = torch.einsum("hc,thc->ht", seen[-1, :HEADS], keys) / DIM**0.5
            if self.softcap:
                scores = self.softcap * torch.tanh(scores / self.softcap)
            want.append(torch.einsum("ht,thc->hc", scores.softmax(1), values))
        return differences(out, torch.stack(want))


def differences(got, want):
    return (got.double() - want.double()).flatten(1).norm(dim=1) / want.double().flatten(1).norm(dim=1)


def serve(server, bound):
    """Mix chunks and single tokens, so that rings wrap, pages fill in both kinds of step, and the batch changes."""
    steps = [{2: 78, 0: 5}, (0, 2), (2,), (2, 0), {0: 41, 3: 16, 2: 3}, (3, 0, 2), {2: 28, 3: 1}, (2, 3)]
    for step in steps:
        out = server.prefill(step) if isinstance(step, dict) else server.decode(*step)
        assert out.dtype == server.tokens.dtype
        assert server.errors(out).max() < bound, step


@pytest.mark.parametrize("kv", ERRORS)
def test_attention_follows_the_reference(kernels, device, kv):
    serve(Server(make_cache(kernels, device, kv)), ERRORS[kv])


def test_a_window_and_a_cap_with_no_exact_page_but_the_live_one(kernels, device):
    cache = make_cache(kernels, device, sink_pages=0, recent_pages=0)
    serve(Server(cache, torch.float16, window=37, softcap=1.5), ERRORS["int8"])


def test_a_chip_before_hopper_with_few_workers(kernels, device, chip):
    chip.capability, chip.multiprocessors = 80, 1
    serve(Server(make_cache(kernels, device, sink_pages=2, recent_pages=1), torch.float32), ERRORS["int8"])


def test_what_a_token_sees_depends_on_its_position_alone(kernels, device):
    whole, pieces = (Server(make_cache(kernels, device, "vq4")) for _ in range(2))
    want = whole.prefill({1: 100})
    errors = whole.errors(want)
    assert errors[:64].max() < ERRORS["bf16"] and errors[64:].min() > 2 * ERRORS["bf16"]
    got = [
        pieces.prefill({1: 30}),
        pieces.prefill({1: 32}),
        *(pieces.decode(1) for _ in range(3)),
        pieces.prefill({1: 35}),
    ]
    assert differences(torch.cat(got), want).max() < ERRORS["bf16"]


def test_padding_stores_nothing_and_gives_zeros(kernels, device):
    server = Server(make_cache(kernels, device))
    server.prefill({0: 31, 1: 31, 2: 31, 3: 31})
    before = [pool.clone() for pool in (server.cache.blocks[1], server.cache.rings[1])]
    for run, extra in (server.decode_rows, ()), (server.prefill_rows, (server.tensor(range(5)),)):
        server.lengths = [31] * RINGS
        rows, tables, lengths, slots, rings = server.take(dict.fromkeys(range(RINGS), 1))
        lengths[0], slots[1], rings[2], lengths[3] = 0, -1, RINGS, WIDTH * PAGE + 1
        assert not run(rows, tables, lengths, slots, rings, *extra).any()
    assert all(map(torch.equal, before, (server.cache.blocks[1], server.cache.rings[1])))


def test_blocks_outside_the_pool_are_not_written(kernels, device):
    server = Server(make_cache(kernels, device))
    before = server.cache.blocks[1].zero_().clone()
    server.tables += 1 << 20
    server.prefill({0: 79})
    server.decode(0)
    assert torch.equal(before, server.cache.blocks[1])


def test_a_prefix_is_shared_by_its_blocks_and_a_copy_of_its_ring(kernels, device):
    server = Server(make_cache(kernels, device))
    server.prefill({0: 96})
    server.tables[1, :6], server.tokens[1, :96], server.lengths[1] = server.tables[0, :6], server.tokens[0, :96], 96
    server.cache.rings[1][1] = server.cache.rings[1][0]
    assert server.errors(server.decode(0, 1)).max() < ERRORS["int8"]


def test_any_strides_give_the_same_bits(kernels, device):
    plain, odd = (Server(make_cache(kernels, device)) for _ in range(2))

    def run(rows, tables, *rest):
        shifted = torch.cat([rows[..., :1], rows], -1)[..., 1:]
        return odd.prefill_rows(shifted, tables.long().T.contiguous().T, *rest)

    assert torch.equal(plain.prefill({0: 20, 1: 3}), odd.prefill({0: 20, 1: 3}, run))


def test_the_ops_declare_what_they_do(kernels, device):
    server = Server(cache := make_cache(kernels, device))
    rows, tables, lengths, slots, rings = server.take({0: 1, 1: 1})
    queries, keys, values = rows.split([HEADS, KV_HEADS, KV_HEADS], 1)
    starts, pools = server.tensor([0, 1, 2]), (cache.blocks[0].zero_(), cache.rings[0].zero_())
    one, many = cache.plan_decode(tables, lengths), cache.plan_prefill(tables, lengths, starts, 2)
    cache.append(many, 0, keys, values)
    batch = (tables, lengths, rings, slots, *cache.size)
    for op, arguments in [
        ("plan_decode", (0, *batch)),
        ("plan_prefill", (starts, 2, *batch)),
        ("append", (one.lists, keys, values, *pools, None)),
        ("append", (many.lists, keys, values, *pools, many.chunk)),
        ("decode", (one.lists, queries, *pools, one.arrivals, 0.1, 0.0)),
        ("prefill", (many.lists, queries, pools[0], many.chunk, 0.1, 0.0, 0)),
    ]:
        checks = ("test_schema", "test_faketensor")
        torch.library.opcheck(getattr(torch.ops.kerf, op).default, (cache.program, *arguments), test_utils=checks)


def test_compiled_steps_give_the_same_bits(kernels, device):
    eager, compiled = (Server(make_cache(kernels, device)) for _ in range(2))
    options = {"fullgraph": True, "dynamic": True, "backend": "inductor" if device == "cuda" else "aot_eager"}
    prefill, decode = torch.compile(compiled.prefill_rows, **options), torch.compile(compiled.decode_rows, **options)
    for chunks in {0: 62, 1: 9}, {1: 7, 2: 3, 0: 16}:
        assert torch.equal(eager.prefill(chunks), compiled.prefill(chunks, prefill))
        assert torch.equal(eager.decode(*chunks), compiled.decode(*chunks, run=decode))


def graphed(work):
    """Capture work on its first call, with no warm-up, and replay it on each call's arguments."""
    graph, held = torch.cuda.CUDAGraph(), []

    def replay(*arguments):
        if not held:
            held.extend(x.clone() for x in arguments)
            with torch.cuda.graph(graph):
                held.append(work(*held))
        for target, x in zip(held, arguments, strict=False):
            target.copy_(x)
        graph.replay()
        return held[-1]

    return replay


@needs_gpu
def test_one_graph_serves_steps_of_any_lengths(kernels, device):
    eager, replayed = (Server(make_cache(kernels, device, "vq4")) for _ in range(2))
    prefill, decode = graphed(replayed.prefill_rows), graphed(replayed.decode_rows)
    for chunks in {0: 50, 1: 10}, {1: 59, 2: 1}, {2: 30, 0: 30}:
        assert torch.equal(eager.prefill(chunks), replayed.prefill(chunks, prefill))
        for _ in range(20):
            assert torch.equal(eager.decode(*chunks), replayed.decode(*chunks, run=decode))


@needs_gpu
def test_the_ops_queue_on_the_current_stream_and_never_wait(kernels, device):
    server = Server(make_cache(kernels, device))
    rows, *batch = server.take({0: 1})
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        late = torch.zeros_like(rows)
        server.decode_rows(late, *batch)
        torch.cuda._sleep(1 << 29)
        out = server.decode_rows(late.copy_(rows), *batch)
    assert not stream.query()
    stream.synchronize()
    assert server.errors(out).max() < ERRORS["int8"]


def test_mistakes_are_named(kernels, device):
    server = Server(cache := make_cache(kernels, device))
    rows, tables, lengths, slots, _ = server.take({0: 1, 1: 1})
    queries, keys, values = rows.split([HEADS, KV_HEADS, KV_HEADS], 1)
    one, many = cache.plan_decode(tables, lengths), cache.plan_prefill(tables, lengths, server.tensor([0, 1, 2]), 2)
    cache.append(many, 0, keys, values)
    for message, mistake in {
        "block_tables must be \\[sequence": lambda: cache.plan_decode(tables[0], lengths),
        "seq_lens must be int32": lambda: cache.plan_decode(tables, lengths.float()),
        "slot_mapping must be .* shape \\(2,\\)": lambda: cache.plan_decode(tables, lengths, slots[:1]),
        "query_start_loc must be": lambda: cache.plan_prefill(tables, lengths, lengths, 2),
        "has 0 sequences": lambda: cache.plan_decode(tables[:0], lengths[:0]),
        "6 sequences need a ring each": lambda: cache.plan_decode(tables.repeat(3, 1), lengths.repeat(3)),
        "more than the kernels can count": lambda: cache.plan_decode(tables[:, :1].expand(2, 1 << 26), lengths),
        "window .* cannot be 0": lambda: cache.plan_decode(tables, lengths, window=0),
        "keys must have shape \\(2, 2, 64\\)": lambda: cache.append(one, 0, queries, values),
        "values must .* in torch.float32": lambda: cache.append(one, 0, keys, values.float()),
        "queries must .* in torch.float64": lambda: cache.decode(one, 0, queries.double()),
        "step from plan_decode": lambda: cache.decode(many, 0, queries),
        "last append was to layer 1": lambda: cache.prefill(many, 1, queries),
        "another cache": lambda: make_cache(kernels, device).decode(one, 0, queries),
        "resized": lambda: (cache.resize(1, 1), cache.decode(one, 0, queries)),
        "recent_pages must be": lambda: make_cache(kernels, device, recent_pages=-1),
    }.items():
        with pytest.raises(ValueError, match=message):
            mistake()
