"""Matrix products, convolutions and attention: their schedules, their fusions, and `freeze`."""

import copy
import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import toroid
from support import assert_agrees, assert_gradients_agree, check, compiled, program, tiled_for, whole_numbers
from toroid.dialects import host
from toroid.dialects.core.entry import Entry
from toroid.dialects.host.memory_plan import MemoryPlan


def launches(compiled_program):
    return [op.callee.data for op in Entry(compiled_program.module).block.ops if isinstance(op, host.LaunchOp)]


def close(candidate, function, args):
    torch.testing.assert_close(candidate(*args), function(*args), rtol=1e-4, atol=1e-4)


def capped(q, k, v):
    positions = torch.arange(q.shape[-2])
    distance = positions[:, None] - positions
    scores = (q @ k.mT / 4).tanh() * 5 - 0.1 * distance
    return scores.masked_fill((distance < 0) | (distance > 40), -math.inf).softmax(-1) @ v


def grouped(q, k, v):
    return F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], is_causal=True, enable_gqa=True)


@pytest.mark.parametrize(("function", "length"), [(capped, 150), (grouped, 203)])
def test_attention_is_one_kernel_that_stores_no_scores(function, length, each_target):
    args = [torch.randn(1, 2, length, 16) for _ in range(3)]
    fused = program(toroid.from_torch(function, args))
    close(fused, function, args)
    assert len([name for name in launches(fused) if "matmul" in name]) == 1
    assert MemoryPlan(Entry(fused.module)).arena_bytes < length * length * 4


def test_the_memory_of_attention_grows_with_the_length_and_not_its_square():
    arenas = []
    for length in (512, 5120):
        module = toroid.from_torch(capped, [torch.empty(1, 2, length, 16) for _ in range(3)])
        arenas.append(MemoryPlan(Entry(program(module, target="interp", pipeline="cpu").module)).arena_bytes)
    assert arenas[1] <= 11 * max(arenas[0], 2 * 2 * 512 * 16 * 4)


def test_one_compilation_of_attention_serves_other_lengths():
    attend = compiled(grouped, dynamic=True)
    for length in (100, 7, 131):
        close(attend, grouped, [torch.randn(2, 3, length, 16) for _ in range(3)])


def test_attention_under_a_mask_that_leaves_subnormal_weights():
    mask = -torch.linspace(0, 110, 40).expand(40, 40)
    args = [torch.randn(1, 2, 40, 16, requires_grad=True) for _ in range(3)]
    assert_gradients_agree(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask), args)


def test_decoding_one_token():
    check(F.scaled_dot_product_attention, torch.randn(1, 4, 1, 16), *(torch.randn(1, 4, 77, 16) for _ in range(2)))


class Recomputing(toroid.Choices):
    def recomputes_product(self, shape, on_gpu):
        return True


def test_the_gradients_of_attention_compute_the_scores_again(caplog, each_target):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    args = [torch.randn(1, 2, 70, 16, requires_grad=True) for _ in range(3)]
    assert_gradients_agree(attend, args, choices=Recomputing(), remarks=True)
    assert caplog.text.count("remark: fused with the product") == 4


def test_flex_attention(caplog):
    slopes = torch.tensor([0.5, 0.25])
    mask = create_block_mask(lambda b, h, i, j: (i >= j) & (i > 2), None, None, 90, 90, device="cpu")

    def attend(q, k, v):
        return flex_attention(q, k, v, lambda s, b, h, i, j: s + slopes[h] * (j - i), mask, enable_gqa=True)

    args = [torch.randn(2, 2, 90, 16), torch.randn(2, 1, 90, 16), torch.randn(2, 1, 90, 16)]
    found = compiled(attend, remarks=True)(*args)
    assert "remark: fused with the product" in caplog.text
    torch.testing.assert_close(found, attend(*args), rtol=1e-4, atol=1e-4)


def test_a_masked_product_that_skips_tiles_keeps_nan_where_it_is_used():
    a, b = whole_numbers(100, 30), whole_numbers(30, 150)
    a[60, 3], b[4, 140] = math.nan, math.inf
    check(lambda a, b: ((a @ b).tril(-7), (a @ b * 2).triu(70)[:, 1:], (b.t() @ a.t()).tril()), a, b, exact=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 20])
def test_narrow_weights_are_widened_as_they_are_loaded(dtype, rows):
    def linear(x, w, scales):
        return (x @ w.float().t() * scales).relu()

    args = [whole_numbers(rows, 100), whole_numbers(70, 100, dtype=dtype), whole_numbers(70)]
    fused = program(toroid.from_torch(linear, args))
    assert_agrees(fused, linear, args, exact=True)
    assert len(launches(fused)) == 1


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = torch.nn.Sequential(
            torch.nn.Conv2d(3, 16, 3, padding=1),
            torch.nn.BatchNorm2d(16),
            torch.nn.ReLU(),
            torch.nn.Conv2d(16, 16, 3, stride=2, padding=1, groups=16),
        )
        self.query, self.key = torch.nn.Linear(16, 5), torch.nn.Linear(16, 40)
        self.convolutions[1].running_mean.normal_()
        self.convolutions[1].running_var.uniform_(0.5, 2)

    def forward(self, x):
        pooled = self.convolutions(x).mean((2, 3))
        return self.query(pooled).relu(), self.key(pooled) * 2


@torch.no_grad()
def test_frozen_instances_of_one_class_keep_their_own_weights(caplog):
    torch._dynamo.reset()
    options, x = {"freeze": True, "fallback": "error", "remarks": True}, torch.randn(2, 3, 10, 9)
    for _ in range(3):  # and a dead one's weights don't pass to the next
        blocks = [Block().eval() for _ in range(2)]
        frozen = [torch.compile(block, backend="toroid", options=options) for block in blocks]
        for at in (0, 1, 0):
            close(frozen[at], blocks[at], [x])
    assert caplog.text.count("merged with 1 more products") == 1


@torch.no_grad()
@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize(("rows", "dtype"), [(40, torch.float32), (2000, torch.float32), (40, torch.bfloat16)])
def test_a_large_frozen_model_keeps_no_second_copy_of_its_weights(rows, dtype, copies):
    class Limit(toroid.Choices):
        def copies_weights(self, frozen_bytes):
            assert frozen_bytes == weights.nbytes
            return copies

    def f(x):
        return F.linear(x, weights)

    x, weights = whole_numbers(rows, 64, dtype=dtype, below=2), whole_numbers(128, 64, dtype=dtype, below=2)
    candidate = toroid.compile(toroid.from_torch(f, [x]), freeze=True, choices=Limit(toroid.Target.named("znver4")))
    assert ("host.prepare" in str(candidate.module)) == copies and torch.equal(candidate(x), f(x))


def test_freezing_leaves_only_the_work_on_the_input():
    block, x = Block().eval(), torch.randn(2, 3, 10, 9)
    frozen = program(toroid.from_torch(block, [x]), freeze=True)
    close(frozen, block, [x])
    assert not [name for name in launches(frozen) if "sqrt" in name]


def test_freezing_does_nothing_to_a_model_that_is_being_trained():
    ours = torch.nn.Linear(8, 40)
    theirs, x = copy.deepcopy(ours), torch.randn(9, 8)
    for model, run in ((ours, compiled(ours, freeze=True)), (theirs, theirs)):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimiser.zero_grad()
            run(x).square().mean().backward()
            optimiser.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_a_network_of_convolutions_trains():
    model = Block()
    twin, x = copy.deepcopy(model), torch.randn(3, 3, 8, 8)
    for run in (compiled(model), twin):
        sum(y.square().sum() for y in run(x)).backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_every_alternative_blocking_is_right():
    class Alternative(toroid.Choices):
        def matmul_blocking(self, shape):
            guess = super().matmul_blocking(shape)
            return replace(self.matmul_alternatives(shape, guess)[self.at], column_tiles=1 + self.at)

    args = [whole_numbers(50, 300), whole_numbers(300, 200)]
    for Alternative.at in range(3):
        assert_agrees(program(toroid.from_torch(torch.mm, args), choices=Alternative()), torch.mm, args, exact=True)


@pytest.mark.parametrize(
    ("rows", "columns", "length", "dtype"),
    [
        (1, 148, 1024, torch.int8),
        (7, 447, 300, torch.int8),
        (2, 521, 130, torch.bfloat16),
        (16, 526, 129, torch.float16),
    ],
)
def test_a_few_rows_read_large_weights_in_place(rows, columns, length, dtype):
    def f(x, w):
        return F.linear(x, w.float()).relu()

    args = whole_numbers(rows, length), whole_numbers(columns, length, dtype=dtype, below=128)
    candidate = toroid.compile(toroid.from_torch(f, args), choices=tiled_for("avx2"))
    assert "kernel.dot" not in str(candidate.module) and torch.equal(candidate(*args), f(*args))


@pytest.mark.parametrize("machine", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("rows", "keys", "length", "dtype"),
    [(2, 16, 16, torch.float32), (3, 75, 48, torch.float32), (4, 130, 32, torch.bfloat16), (4, 33, 32, torch.float16)],
)
def test_a_few_rows_transpose_short_keys_in_registers(rows, keys, length, dtype, machine):
    def f(q, k):
        return (q @ k.mT).relu()

    args = whole_numbers(3, rows, length, dtype=dtype, below=2), whole_numbers(3, keys, length, dtype=dtype, below=2)
    candidate = toroid.compile(toroid.from_torch(f, args), choices=tiled_for(machine))
    assert "kernel.scratch" not in str(candidate.module) and torch.equal(candidate(*args), f(*args))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_prompt_reads_large_weights_in_place(dynamic, dtype):
    def f(x, weights):
        return (torch._int_mm(x, weights.T) if dtype is torch.int8 else x @ weights.T) + 1

    candidate, weights = (
        compiled(f, choices=toroid.Choices(toroid.Target.named("znver4"))),
        whole_numbers(2100, 1028, dtype=dtype),
    )
    for rows in (30, 2, 17, 130) if dynamic else (14, 64):
        x = whole_numbers(rows, 1028, dtype=dtype)
        (torch._dynamo.mark_dynamic if dynamic else torch._dynamo.mark_static)(x, 0)
        assert torch.equal(candidate(x, weights), f(x, weights))


def test_an_overridden_blocking_is_obeyed_for_a_few_rows():
    class Blocks(toroid.Choices):
        def matmul_blocking(self, shape):
            return replace(super().matmul_blocking(shape), depth=16)

    module = toroid.from_torch(F.linear, (torch.ones(8, 512), torch.ones(512, 512)))
    assert "kernel.dot" in str(toroid.compile(module, choices=Blocks()).module)


def test_heads_that_the_program_repeats_share_a_product():
    def f(q, k, v):
        keys = k[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)
        return F.scaled_dot_product_attention(q, keys, v.repeat(1, 3, 1, 1))

    args = torch.randn(2, 6, 1, 16), torch.randn(2, 2, 40, 16), torch.randn(2, 2, 40, 16)
    assert "f32[2, 2, 3, 40]" in str(toroid.from_torch(f, args))
    check(f, *args)


@pytest.mark.parametrize("queries", [1, 3])
def test_grouped_heads_share_a_product(queries, each_target):
    def f(q, k, v, seen):
        return F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)

    q, k, v = torch.randn(2, 6, queries, 16), torch.randn(2, 2, 40, 16), torch.randn(2, 2, 40, 16)
    check(f, q, k, v, torch.rand(2, 6, queries, 40) < 0.7)


@pytest.mark.parametrize("heads", [4, 5])
def test_keys_that_heads_share_are_packed_once(heads):
    def f(q, k):
        return q @ k.repeat_interleave(3, 0)[:heads].mT

    args = whole_numbers(heads, 1700, 16), whole_numbers(2, 48, 16)
    candidate = toroid.compile(toroid.from_torch(f, args), choices=tiled_for("avx2"))
    assert "f32[2, 3, 16, 16]" in str(candidate.module) and torch.equal(candidate(*args), f(*args))
