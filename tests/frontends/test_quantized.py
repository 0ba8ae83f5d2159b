"""Quantised weights and activations, in the formats that people have them."""

import random

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # registers PT2E's operators

import toroid
from support import MACHINES, check, compiled, whole_numbers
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
        if draw.random() < 0.25:  # as GPTQ has them, with neighbouring columns side by side
            for name in ("words", "scales", "zeros"):
                setattr(self, name, getattr(self, name).permute(1, 2, 0).contiguous().permute(2, 0, 1))

    def forward(self, x):
        fields = [(self.words >> shift) & (1 << self.bits) - 1 for shift in self.shifts]
        levels = torch.cat(fields, -1) if self.in_halves else torch.stack(fields, -1).flatten(2)
        if self.meaning == "table":
            weights = self.table[levels.long()] * self.scales
        elif self.meaning == "added":
            weights = levels.float() * self.scales + self.zeros
        else:
            weights = (levels.float() - (self.zeros if self.meaning == "zeros" else 1 << self.bits - 1)) * self.scales
        return x @ weights.flatten(1).T.to(x.dtype)


class WithoutCopies(toroid.Choices):
    def copies_weights(self, frozen_bytes):
        return False


def kept_bytes(compiled_program):
    prepared = (op for op in Entry(compiled_program.module).block.ops if isinstance(op, host.PrepareOp))
    return sum(each.count.offset * each.dtype.size for op in prepared for each in map(layout_of, op.results))


@pytest.mark.parametrize("seed", range(48))
def test_weights_unpacked_by_hand(seed):
    draw = random.Random(seed)
    layer, choices = HandPacked(draw), toroid.Choices(toroid.Target.named(draw.choice([*MACHINES, "znver4", "znver4"])))
    dtype = draw.choice([torch.float32, torch.float32, torch.bfloat16])
    x = whole_numbers(draw.choice([1, 1, 3, 7, 13, 20]), layer.terms, dtype=dtype)
    check(layer, x, exact=True, freeze=seed % 2 > 0, choices=choices)


def int4_product(spelling, dtype=torch.float32):
    """A function, and the bytes of its weights."""
    pairs, scales = torch.randint(256, (128, 8, 16), dtype=torch.uint8), (2.0 ** whole_numbers(128, 8, 1)).half()
    table, zeros = whole_numbers(16), whole_numbers(8, 128, 2)
    if spelling == "by rows":
        pairs, scales = (x.permute(1, 2, 0).contiguous().permute(2, 0, 1) for x in (pairs, scales))

    def f(x):
        if spelling == "blocks":
            return torch.ops.aten._weight_int4pack_mm_for_cpu(x, pairs.view(128, 128), 32, zeros)
        fields = [pairs & 15, pairs >> 4]
        levels = torch.cat(fields, -1) if spelling in ("halves", "table") else torch.stack(fields, -1).flatten(2)
        weights = (table[levels.long()] if spelling == "table" else levels.float() - 8) * scales
        return x @ weights.flatten(1).T.to(dtype)

    return f, pairs.nbytes + scales.nbytes


@pytest.mark.parametrize(
    ("spelling", "dtype"), [("halves", torch.float32), ("table", torch.float32), ("halves", torch.bfloat16)]
)
@pytest.mark.parametrize("rows", [10, 40])
def test_frozen_weights_stay_narrow(rows, spelling, dtype):
    (f, size), x = int4_product(spelling, dtype), whole_numbers(rows, 256, dtype=dtype)
    candidate = toroid.compile(
        toroid.from_torch(f, [x]), freeze=True, choices=toroid.Choices(toroid.Target.named("znver4"))
    )
    assert 0 < kept_bytes(candidate) <= 1.2 * size and torch.equal(candidate(x), f(x))
    assert ("vdpbf16ps" in str(candidate.module)) == (dtype is torch.bfloat16)


@pytest.mark.parametrize("spelling", ["halves", "pairs", "table", "by rows", "blocks"])
@pytest.mark.parametrize("rows", [1, 40, 1700])
def test_a_large_model_keeps_no_copy_of_its_int4_weights(rows, spelling):
    (f, size), x = int4_product(spelling), whole_numbers(rows, 256)
    candidate = toroid.compile(toroid.from_torch(f, [x]), freeze=True, choices=WithoutCopies())
    assert kept_bytes(candidate) <= 0.2 * size and torch.equal(candidate(x), f(x))


@pytest.mark.parametrize("machine", ["znver4", "alderlake", "haswell", "neoverse-n1"])
@pytest.mark.parametrize("rows", [3, 11, 40])
def test_an_integer_product_with_weights_that_are_read_in_place(rows, machine):
    x, weights = (torch.randint(-128, 128, (n, 512), dtype=torch.int8) for n in (rows, 1100))
    x[0], weights[0], weights[1] = -128, -128, 127
    traced = toroid.from_torch(lambda x: torch._int_mm(x, weights.T), [x])
    candidate = toroid.compile(traced, freeze=True, choices=WithoutCopies(toroid.Target.named(machine)))
    assert torch.equal(candidate(x), (x.double() @ weights.double().T).int())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_arithmetic_on_a_field_has_the_same_bits_when_it_is_looked_up(dtype):
    top = 8 * dtype.itemsize

    def f(x, scale, shift):
        fields = [x & 15, x & 5, x >> top - 4, x >> top - 2, x << 4 >> top - 4, x >> shift & 15, x >> top & 15]
        mixed = (x & 15).float() + (x >> top - 4).float()
        return [(field - 3).float() / scale for field in fields], mixed, ((x & 7) * 100).bfloat16() * scale.bfloat16()

    x = torch.randint(256, (6, 150 * dtype.itemsize), dtype=torch.uint8).view(dtype)
    scale = torch.tensor([0.3, -7.0, 0.0, float("inf"), 1e-3, 3.0])[:, None]
    check(f, x, scale, torch.tensor([0, 1, 4, 7, top - 1, top + 3], dtype=dtype)[:, None], exact=True)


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
