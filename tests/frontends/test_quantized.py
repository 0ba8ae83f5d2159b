"""Quantised weights and activations, in the formats that people have them."""

import random

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # registers PT2E's operators

import toroid
from support import MACHINES, check, compiled, program, tiled_for, whole_numbers
from toroid.dialects import host
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import layout_of

ops = torch.ops.quantized_decomposed
INT8 = -128, 127, torch.int8


def test_an_integer_product_is_exact_at_the_ends_of_the_range(each_target):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((33, 1200), (24, 1200)))
    a[0], b[0], b[1] = -128, -128, 127
    expected = (a.double() @ b.double().T).int()
    assert torch.equal(compiled(lambda a, b: torch._int_mm(a, b.T))(a, b), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_product_with_int8_rows(dtype):
    x, scales = whole_numbers(3, 64, dtype=dtype), (2.0 ** whole_numbers(10)).to(dtype)
    check(torch._weight_int8pack_mm, x, torch.randint(-128, 128, (10, 64), dtype=torch.int8), scales, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scheme", ["tensor", "tensor by tensors", "channel", "token"])
def test_quantize_and_dequantize(scheme, dtype):
    def f(x, scales, zeros):
        name, how = {
            "tensor": ("tensor", (0.05, 3)),
            "tensor by tensors": ("tensor", (scales[0], zeros[0])),
            "channel": ("channel", (scales, zeros, 0)),
            "token": ("token", (scales[:, None], zeros[:, None])),
        }[scheme]
        rest = [torch.float32] if name == "token" else []
        levels = getattr(ops, f"quantize_per_{name}")(x, *how, *INT8)
        return levels, getattr(ops, f"dequantize_per_{name}")(levels, *how, *INT8, *rest)

    x = torch.cat([torch.randn(8, 100) * 4, torch.arange(-400, 400).view(8, 100) * 0.025], 1).to(dtype)  # with ties
    check(f, x, torch.rand(8) / 20 + 0.01, torch.randint(-5, 5, (8,)), exact=True)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(("rows", "columns", "group"), [(1, 128, 32), (3, 80, 64), (20, 16, 32)])
def test_a_product_with_int4_blocks(rows, columns, group, freeze):
    class Linear(torch.nn.Module):
        def __init__(self):
            super().__init__()
            levels = torch.randint(16, (columns, 128), dtype=torch.int32)
            self.register_buffer("packed", torch.ops.aten._convert_weight_to_int4pack_for_cpu(levels, 1))
            self.register_buffer("scales_and_zeros", whole_numbers(128 // group, columns, 2))

        def forward(self, x):
            return torch.ops.aten._weight_int4pack_mm_for_cpu(x, self.packed, group, self.scales_and_zeros)

    with torch.no_grad():
        check(Linear(), whole_numbers(rows, 128), exact=True, freeze=freeze)


class HandPacked(torch.nn.Module):
    """A format drawn at random: fields of some bits in bytes or words, a zero point or a table, and scales."""

    def __init__(self, draw):
        super().__init__()
        self.bits, self.group = draw.choice([2, 4, 4, 8]), draw.choice([16, 32, 48, 128])
        self.meaning, self.in_halves = draw.choice(["offset", "zeros", "table", "added"]), draw.random() < 0.5
        word, self.terms, columns = draw.choice([torch.uint8, torch.int32]), 3 * self.group, draw.choice([7, 32, 70])
        self.shifts = range(0, 8 * word.itemsize, self.bits)
        noise = torch.randint(256, (columns, 3, self.group * self.bits // 8), dtype=torch.uint8)
        self.register_buffer("words", noise.view(word))
        self.register_buffer("scales", (2.0 ** whole_numbers(columns, 3, 1, below=2)).half())
        self.register_buffer("zeros", whole_numbers(columns, 3, 1))
        self.register_buffer("table", whole_numbers(1 << self.bits))

    def forward(self, x):
        fields = [(self.words >> shift) & (1 << self.bits) - 1 for shift in self.shifts]
        levels = torch.cat(fields, -1) if self.in_halves else torch.stack(fields, -1).flatten(2)
        if self.meaning == "table":
            weights = self.table[levels.long()] * self.scales
        elif self.meaning == "added":
            weights = levels.float() * self.scales + self.zeros
        else:
            weights = (levels.float() - (self.zeros if self.meaning == "zeros" else 1 << self.bits - 1)) * self.scales
        return x @ weights.flatten(1).T


@pytest.mark.parametrize("seed", range(24))
def test_weights_unpacked_by_hand(seed):
    draw = random.Random(seed)
    layer, choices = HandPacked(draw), tiled_for(draw.choice(MACHINES))
    x = whole_numbers(draw.choice([1, 1, 3, 7, 20]), layer.terms)
    check(layer, x, exact=True, freeze=seed % 4 > 0, choices=choices)


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("rows", [1, 20])
def test_frozen_weights_stay_narrow(rows, has_table):
    pairs, scales = torch.randint(256, (64, 8, 16), dtype=torch.uint8), torch.rand(64, 8, 1).half()
    table = torch.randn(16)

    def f(x):
        levels = torch.cat([pairs & 15, pairs >> 4], -1)
        return x @ ((table[levels.long()] if has_table else levels.float() - 8) * scales).flatten(1).T

    main = Entry(program(toroid.from_torch(f, [torch.ones(rows, 256)]), freeze=True).module).block
    kept = [layout_of(x) for op in main.ops if isinstance(op, host.PrepareOp) for x in op.results]
    assert 0 < sum(each.count.offset * each.dtype.size for each in kept) <= 1.2 * (pairs.nbytes + scales.nbytes)


@pytest.mark.parametrize("count", [27, 28, 31])
def test_the_top_bits_of_a_word_become_a_float(count):
    words = torch.randint(-(1 << 31), 1 << 31, (150,), dtype=torch.int32)
    check(lambda x: ((x >> count).float(), (x.long() >> count).float()), words, exact=True)


@pytest.mark.parametrize("length", [1, 5, 16, 17])
def test_a_short_table(length):
    def f(table, at):
        return table[at], table[at & 3] if length > 3 else table

    table, at = torch.randn(length), torch.randint(-length, length, (150,))
    check(f, table, at, exact=True)
    at[77] = length
    with pytest.raises(IndexError):
        compiled(f)(table, at)


def test_a_field_that_is_wider_than_its_table_is_checked():
    with pytest.raises(IndexError):
        compiled(lambda table, x: table[(x >> 4).long()])(torch.ones(15), torch.full((40,), 255, dtype=torch.uint8))
