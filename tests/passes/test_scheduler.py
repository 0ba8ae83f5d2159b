"""Fusion across rows, columns and halos, and the memory plan, against eager and against plain counting."""

import itertools
import logging
import random

import pytest
import torch
import torch.nn.functional as F

import toroid
from support import assert_gradients_agree, check, checked_pipeline, compiled, whole_numbers
from toroid.dialects.core.entry import Entry
from toroid.dialects.host.memory_plan import Life, MemoryPlan, largest_live_set
from toroid.passes.host.packing import packed


class SmallStrips(toroid.Choices):
    def strip_length(self, rows, row_bytes):
        return 4

    def computes_per_strip(self, tensor_bytes, evaluations):
        return True

    def should_inline(self, candidate):
        return candidate.evaluations <= 1


def kernels(function, *args, **options):
    return str(toroid.compile(toroid.from_torch(function, args), **options).module).count("host.launch")


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_chain_of_stencils_is_computed_in_strips(dynamic):
    def f(u):
        for _ in range(3):
            p = F.pad(u, (1, 1, 1, 1))
            u = p[:-2, 1:-1] + p[2:, 1:-1] - p[1:-1, :-2] * 2 + p[1:-1, 2:]
        return u

    u = whole_numbers(23, 37)
    check(f, u, exact=True, dynamic=dynamic, choices=SmallStrips(), pipeline=checked_pipeline())
    assert kernels(f, u, choices=SmallStrips()) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_of_a_layer_norm_takes_rows_and_columns_together(dynamic, caplog):
    args = [torch.randn(shape, requires_grad=True) for shape in ((3, 7, 40), (40,), (40,))]
    options = {"choices": SmallStrips(), "remarks": True, "dynamic": dynamic}
    assert_gradients_agree(lambda x, w, b: F.layer_norm(x, w.shape, w, b), args, **options)
    assert "its columns are reduced 4 rows at a time" in caplog.text


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax(-1),
        lambda x: x.log_softmax(-1),
        lambda x: torch.var_mean(x, -1),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        lambda x: F.cross_entropy(x, x.argmax(-1), reduction="none"),
        lambda x: (x - x.amin(-1, keepdim=True)).div(x.std(-1, keepdim=True)).abs().logsumexp(-1),
    ],
)
def test_dependent_reductions_are_one_kernel(function):
    assert kernels(function, torch.randn(64, 300)) == 1


def test_a_kernel_with_a_version_for_a_tiny_size_is_right_for_others():
    def f(points, centres):
        return (points[:, None] - centres).square().sum(-1).amin(1)

    candidate = compiled(f, dynamic=True)
    for count, width in ((50, 3), (9, 20), (3000, 3), (40, 2)):
        args = whole_numbers(count, width), whole_numbers(17, width)
        assert torch.equal(candidate(*args), f(*args))


def test_a_kernel_with_a_version_for_a_short_row_is_right_for_others():
    def f(x):
        return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) + x.roll(3, -1)

    candidate = compiled(f, dynamic=True)
    for shape in ((5, 7, 32), (3, 9, 34), (40, 300, 32), (40, 30, 200), (2, 3, 50000)):
        assert torch.equal(candidate(x := whole_numbers(*shape)), f(x))


def test_remarks_name_the_source_line(caplog):
    def f(x):
        weights = x.exp()
        return weights / weights.sum(-1, keepdim=True)

    with caplog.at_level(logging.WARNING, "toroid"):
        check(f, torch.randn(8, 40), remarks=True)
    line = f.__code__.co_firstlineno + 2
    assert any(f"test_scheduler.py:{line}:" in text and "fused vertically" in text for text in caplog.messages)


@pytest.mark.parametrize("target", ["cpu", "interp"])
def test_borrowed_memory_holds_what_it_should(target):
    text = """
    func.func @main(%x: !graph.tensor<f32[64]> {toroid.donated}) -> !graph.tensor<f32[48]> {
      %a = graph.slice %x start [0] step [2] : f32[32]
      %b = graph.slice %a start [31] step [-2] : f32[16]
      %y = graph.concat %b, %b, %b dim 0 : f32[48]
      func.return %y : !graph.tensor<f32[48]>
    }"""
    program = toroid.compile(text, target=target, pipeline="graph-to-loop,tile-cpu,bufferize,reuse-buffers")
    assert MemoryPlan(Entry(program.module)).arena_bytes == 0
    assert torch.equal(program(torch.arange(64.0)), torch.arange(62.0, 0, -4).repeat(3))


@pytest.mark.parametrize("seed", range(10))
def test_packing_keeps_live_buffers_apart_and_near_the_bound(seed):
    rng = random.Random(seed)
    buffers = [(Life(at, at + rng.choice([1, 1, 2, 3, 9])), 64 * rng.choice([1, 4, 6, 16])) for at in range(60)]
    placed = list(zip(packed(buffers), buffers, strict=True))
    for (a, (a_life, a_size)), (b, (b_life, b_size)) in itertools.combinations(placed, 2):
        assert not a_life.meets(b_life) or a + a_size <= b or b + b_size <= a
    bound = max(sum(size for life, size in buffers if life.first <= at <= life.last) for at in range(70))
    assert largest_live_set(buffers) == bound <= max(at + size for at, (_, size) in placed) <= 1.15 * bound
