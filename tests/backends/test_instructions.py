"""Each dot instruction's spelling does what its row of the table means."""

import platform
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch

import toroid
from support import whole_numbers
from toroid.backends.llvm.export import export
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.instructions import INSTRUCTIONS
from toroid.dialects.core.machines import PROCESSORS
from toroid.tools import opt

ROWS, TERMS, COLUMNS = 6, 44, 40
CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "product.h"
static void *contents(const char *name) {
  void *memory = aligned_alloc(64, 1 << 16);
  return fread(memory, 1, 1 << 16, fopen(name, "rb")) ? memory : NULL;
}
int main(void) {
  product_context context = {contents("product.weights"), malloc(product_workspace_bytes(1)), NULL, 0};
  void *y = malloc(1 << 16);
  return product_run(&context, contents("a"), contents("b"), y) || !fwrite(y, 4 * 6 * 40, 1, stdout);
}"""


def product(lhs, rhs, total, rows=ROWS, terms=TERMS, columns=COLUMNS):
    a, b, y = (f"[{m}, {n}]" for m, n in [(rows, terms), (terms, columns), (rows, columns)])
    return f"""
    func.func @main(%a: !graph.tensor<{lhs}{a}>, %b: !graph.tensor<{rhs}{b}>) -> !graph.tensor<{total}{y}> {{
      %left = elem.cast %a : {total}{a}
      %right = elem.cast %b : {total}{b}
      %y = graph.matmul %left, %right : {total}{y}
      func.return %y : !graph.tensor<{total}{y}>
    }}"""


def using(each):
    steps = f"schedule.vectorize i lanes 4 dim 1\nschedule.vectorize j lanes 16\nschedule.use {each.name} for k"
    return product(each.lhs, each.rhs, each.sum) + f'\nschedule.nest "y" {{\n{steps}\n}}'


def operands(each):
    """With the ends of the range. Floats are small whole numbers, so that no order of summation rounds."""
    draw, found = np.random.default_rng(0), []
    for dtype, shape in [(each.lhs, (ROWS, TERMS)), (each.rhs, (COLUMNS, TERMS))]:
        low, high = (-100, 100) if dtype.is_float else (int(dtype.lowest), int(dtype.highest))
        values = draw.integers(low, high + 1, shape)
        values[0], values[1] = low, high
        found.append(values)
    expected = (found[0] @ found[1].T).astype(each.sum.numpy)
    return found[0].astype(each.lhs.numpy), found[1].T.astype(each.rhs.numpy, order="C"), expected


def machine_with(each):
    return next(machine for machine in PROCESSORS.values() if machine.has(each.needs))


def assembly(source, machine, tmp_path, capsys):
    (tmp_path / "in.mlir").write_text(source)
    assert opt.main([str(tmp_path / "in.mlir"), "--machine", machine, "-p", "cpu", "-t", "asm"]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("each", INSTRUCTIONS, ids=lambda each: each.name)
def test_it_is_printed_and_means_a_product(each, tmp_path, capsys):
    machine, (a, b, expected) = machine_with(each), operands(each)
    assert re.sub("(256|512)r?$", "", each.name) in assembly(using(each), machine.cpu, tmp_path, capsys)
    interpreted = toroid.compile(using(each), choices=toroid.Choices(machine), pipeline="cpu", target="interp")
    assert np.array_equal(interpreted(a, b), expected)


@pytest.mark.parametrize(
    "each", [each for each in INSTRUCTIONS if toroid.Target.named("host").has(each.needs)], ids=lambda each: each.name
)
def test_it_is_right_on_this_processor(each):
    a, b, expected = operands(each)
    assert np.array_equal(toroid.compile(using(each))(a, b), expected)


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-gcc"])),
    reason="needs qemu-user and gcc-aarch64-linux-gnu",
)
@pytest.mark.parametrize("each", [each for each in INSTRUCTIONS if "aarch64" in each.llvm], ids=lambda each: each.name)
def test_it_is_right_under_qemu(each, tmp_path):
    machine, (a, b, expected) = machine_with(each), operands(each)
    compiled = toroid.compile(using(each), choices=toroid.Choices(machine), pipeline="cpu", target="interp")
    made = export(compiled.module, "product", machine)
    files = {"product.o": made.code, "product.h": made.header.encode(), "product.weights": made.weights}
    for name, contents in {**files, "a": a.tobytes(), "b": b.tobytes(), "main.c": CALLER.encode()}.items():
        (tmp_path / name).write_bytes(contents)
    subprocess.run(["aarch64-linux-gnu-gcc", "-static", "main.c", "product.o", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["qemu-aarch64", "-cpu", "max", "a.out"], cwd=tmp_path) == expected.tobytes()


@pytest.mark.parametrize(
    ("machine", "types", "mnemonic"),
    [
        ("haswell", "i8 i8 i32", "vpmaddwd"),
        ("haswell", "f16 f16 f32", "vcvtph2ps"),
        ("alderlake", "u8 i8 i32", "vpdpbusd"),
        ("cascadelake", "i8 i8 i32", "vpdpbusd"),
        ("znver4", "bf16 bf16 f32", "vdpbf16ps"),
        ("neoverse-n1", "i8 i8 i32", "sdot"),
        ("neoverse-v1", "bf16 bf16 f32", "bfdot"),
    ],
)
def test_the_heuristics_choose_it(machine, types, mnemonic, tmp_path, capsys):
    assert mnemonic in assembly(product(*types.split(), 64, 128, 128), machine, tmp_path, capsys)


@pytest.mark.parametrize("machine", ["cascadelake", "neoverse-v1"])
@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_signed_bytes_are_exact_with_another_processors_schedule(machine, target):
    """Native code for this processor must not hold the other's instructions."""
    a, b = (np.random.default_rng(0).integers(-128, 128, shape, np.int8) for shape in [(33, 24), (24, 70)])
    a[0], b[:, 0], b[:, 1] = -128, -128, 127
    source, choices = product("i8", "i8", "i32", 33, 24, 70), toroid.Choices(PROCESSORS[machine])
    compiled = toroid.compile(source, choices=choices, pipeline="cpu", target=target)
    assert np.array_equal(compiled(a, b), a.astype(np.int32) @ b)


class Commuting(toroid.Choices):
    def commutes_product(self, shape):
        return True


@pytest.mark.parametrize("choices", [toroid.Choices, Commuting])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("machine", "types"), [("znver4", "bf16 f32"), ("haswell", "i16 i32"), ("znver4", "i8 i32")])
@pytest.mark.parametrize("sizes", [(32, 64, 128), (37, 44, 83), (33, 43, 40)])
def test_an_operand_is_interleaved_from_either_layout(sizes, machine, types, order, choices):
    (narrow, wide), (m, k, n) = types.split(), sizes
    stored = [(k, n)[dim] for dim in order]
    source = f"""
    func.func @main(%a: !graph.tensor<{narrow}[{m}, {k}]>, %b: !graph.tensor<{narrow}{stored}>) -> !graph.tensor<{wide}[{m}, {n}]> {{
      %columns = graph.transpose %b dims {list(order)} : {narrow}[{k}, {n}]
      %left = elem.cast %a : {wide}[{m}, {k}]
      %right = elem.cast %columns : {wide}[{k}, {n}]
      %y = graph.matmul %left, %right : {wide}[{m}, {n}]
      func.return %y : !graph.tensor<{wide}[{m}, {n}]>
    }}"""  # noqa: E501
    a, b = (np.random.default_rng(0).integers(-128, 128, shape) for shape in [(m, k), stored])
    compiled = toroid.compile(source, choices=choices(PROCESSORS[machine]))
    assert np.array_equal(compiled(*(x.astype(DType(narrow).numpy) for x in (a, b))), a @ b.transpose(order))


@pytest.mark.parametrize("terms", [3, 27, 2047])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_last_odd_term_reads_nothing_beyond_its_row(transposed, terms):
    x, y = whole_numbers(40, terms, dtype=torch.bfloat16), whole_numbers(terms, 70, dtype=torch.bfloat16)
    x[1, 0], x[3, -1], y[-1, 5] = torch.nan, torch.inf, -torch.inf
    x, choices = x.T.contiguous().T if transposed else x, toroid.Choices(PROCESSORS["znver4"])
    compiled = toroid.compile(toroid.from_torch(torch.matmul, [x, y]), choices=choices)
    assert "vdpbf16ps" in str(compiled.module)
    torch.testing.assert_close(compiled(x, y), (x.double() @ y.double()).bfloat16(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("channels", "size"), [(1, 5), (3, 3), (3, 7), (45, 5)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_windows_of_an_odd_length_get_an_instruction(layout, channels, size):
    shapes = (2, channels, 15, 18), (40, channels, size, size)
    x, w = (whole_numbers(*shape, dtype=torch.bfloat16).contiguous(memory_format=layout) for shape in shapes)
    traced = toroid.from_torch(lambda x, w: torch.conv2d(x, w, padding=1), [x, w])
    compiled = toroid.compile(traced, choices=toroid.Choices(PROCESSORS["znver4"]))
    assert "vdpbf16ps" in str(compiled.module)
    assert torch.equal(compiled(x, w), torch.conv2d(x.double(), w.double(), padding=1).bfloat16())


@pytest.mark.parametrize(("terms", "is_even"), [(8 * 1503, True), (12007, False)])
def test_a_long_sum_is_shared_out_in_whole_steps(terms, is_even):
    x, y = (whole_numbers(64, terms, dtype=torch.bfloat16) for _ in range(2))
    choices = toroid.Choices(PROCESSORS["znver4"])
    compiled = toroid.compile(toroid.from_torch(lambda x, y: x @ y.T, [x, y]), choices=choices)
    assert ("vdpbf16ps" in str(compiled.module)) == is_even
    assert torch.equal(compiled(x, y), (x.double() @ y.double().T).bfloat16())


def elementwise(spelling, length=21):
    """The meaning is the larger operand. A spelling that is not shows that it was used."""
    tensor = f"!graph.tensor<f32[{length}]>"
    return f"""
    func.func @main(%a: {tensor}, %b: {tensor}) -> {tensor} {{
      %larger = elem.max %a, %b
      %y = elem.intrinsic %larger, %a, %b {spelling} : f32[{length}]
      func.return %y : {tensor}
    }}"""


@pytest.mark.parametrize("length", [1, 3, 21, 100])
@pytest.mark.parametrize(
    ("spelling", "target", "is_used"),
    [
        ('llvm "llvm.minnum"', "cpu", True),
        ('llvm "llvm.x86.sse.min.ps" lanes 4 needs "sse2"', "cpu", platform.machine() == "x86_64"),
        ('llvm "llvm.minnum" needs "wings"', "cpu", False),
        ('llvm "llvm.minnum"', "interp", False),
        ('llvm "llvm.minnum"', "triton", False),
        ('triton "tl.minimum"', "triton", True),
    ],
)
def test_an_intrinsic_stands_for_its_meaning(spelling, target, is_used, length):
    a, b = np.random.default_rng(0).standard_normal((2, length), np.float32)
    found = toroid.compile(elementwise(spelling, length), target=target)(a, b)
    assert np.array_equal(found, (np.minimum if is_used else np.maximum)(a, b))


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ('triton "print(1) or tl.abs"', "expected a function of tl or libdevice"),
        ('llvm "abort"', "expected an intrinsic such as"),
        ('llvm "llvm.x86.sse.min.ps" lanes 4', "say which feature"),
        ('llvm "llvm.minnum" lanes 3', "lanes must be"),
        ('llvm "llvm.nonsense"', "LLVM has no intrinsic llvm.nonsense"),
        ('llvm "llvm.sqrt"', r"LLVM has no intrinsic llvm.sqrt.* that takes <\d+ x float>, <\d+ x float>"),
    ],
)
def test_a_bad_spelling_is_refused(spelling, message):
    with pytest.raises(toroid.CompileError, match=message):
        toroid.compile(elementwise(spelling))
