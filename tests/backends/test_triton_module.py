"""The generated Python module: what it imports, checks and launches, and how it copes with large and odd inputs."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from triton.runtime.autotuner import Autotuner

import toroid
from support import assert_agrees, check, program, whole_numbers
from toroid.backends.triton.printing.module import PythonModule
from toroid.backends.triton.runtime.executable import load
from toroid.backends.triton.runtime.interpreter import interpreting
from toroid.backends.triton.runtime.offline import compile_offline
from toroid.dialects.kernel import kernels_of
from toroid.passes.choices import GpuTile
from toroid.passes.gpu import cards

SOFTMAX = Path(__file__).parents[2] / "examples" / "softmax.mlir"
SM_90 = toroid.Gpu.named("sm_90")


def traced(function, *args, **options):
    return program(toroid.from_torch(function, args), target="triton", **options)


def assembly(compiled, **how):
    return "\n".join(each.assembly for each in compile_offline(PythonModule(compiled.module), SM_90, **how))


def test_it_stands_alone_in_tritons_own_interpreter(tmp_path):
    def f(x, w, ids):
        return F.layer_norm(x[ids] @ w, (32,)).tanh().softmax(-1).cumsum(0), torch.linalg.qr(w).R + torch.tensor(
            [1.0, 2] * 16
        )

    args = torch.randn(9, 32), torch.randn(32, 32), torch.randint(9, (20,))
    source = traced(f, *args, fallback="allow").source
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {(getattr(node, "module", None) or node.names[0].name).split(".")[0] for node in imports} == {
        "torch",
        "triton",
    }
    (tmp_path / "generated.py").write_text(source)
    torch.save((args, f(*args)), tmp_path / "data.pt")
    script = (
        "import runpy, sys, torch, generated; args, expected = torch.load('data.pt');"
        "torch.testing.assert_close(generated.call(*args), expected, rtol=1e-4, atol=1e-5);"
        "runpy.run_path('generated.py', run_name='__main__'); assert 'toroid' not in sys.modules"
    )
    environment = {**os.environ, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "interpreter" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "wrong", [torch.randn(3, 99), torch.randn(3, 100).double(), torch.randn(100, 3).T, torch.randn(3, 100, 1)]
)
def test_call_checks_sizes_strides_and_types(wrong):
    with interpreting(), pytest.raises(ValueError, match=r"x: expected torch.float32 \(3, 100\)"):
        load(toroid.compile(SOFTMAX, target="triton").source, interpreted=True).call(wrong)


def test_without_triton_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(toroid.CompileError, match=r"^error: [^\n]*pip install 'toroid\[torch,triton\]'$"):
        toroid.compile(SOFTMAX, target="triton")


@pytest.mark.usefixtures("triton")
def test_names_from_the_ir_stay_names():
    text = """
    func.func @main(%tl: !graph.tensor<f32[lambda, torch]>, %for.x: !graph.size<check>) -> !graph.tensor<f32[lambda]> {
      %run = graph.reduce %tl kind max dims [1] : f32[lambda] loc("\\22\\22\\22\\0Aimport os":1:1)
      func.return %run : !graph.tensor<f32[lambda]>
    }"""
    x, compiled = torch.randn(3, 5), program(text)
    assert torch.equal(compiled(x, 2), x.amax(1)) and "\nimport os" not in compiled.source


def test_aligned_accesses_are_128_bits_wide_and_offset_views_are_not():
    compiled = traced(lambda x, y: x + y, torch.empty(1 << 20), torch.empty(1 << 20).bfloat16())
    assert set(re.findall(r"(?:ld|st)\.global\S*?(\.v\d)?\.b(\d+)", assembly(compiled))) == {(".v4", "32")}
    assert ".v4" not in assembly(compiled, offset=1)


def test_arithmetic_is_not_approximated_or_contracted():
    ptx = assembly(traced(lambda x, y: (x * y + y) / x.sqrt().floor(), torch.empty(64), torch.empty(64)))
    assert "div.rn.f32" in ptx and "sqrt.rn.f32" in ptx and not re.search(r"fma\.|approx|\.ftz", ptx)


class WithDescriptors(toroid.Choices):
    def uses_descriptor(self, feeds_dot):
        return True


def product_of_offset_views():
    def f(a, b):
        return (a @ b.T).relu()

    a, b = (whole_numbers(rows * 48 + 1, dtype=torch.bfloat16)[1:].view(rows, 48) for rows in (70, 40))
    return traced(f, a, b, choices=WithDescriptors(gpu=SM_90)), f, a, b


@pytest.mark.usefixtures("triton")
def test_offset_views_and_descriptors():
    compiled, f, a, b = product_of_offset_views()
    assert compiled.source.count("TensorDescriptor(aligned") == 2
    assert torch.equal(compiled(a, b), f(a, b))
    assert "cp.async.bulk.tensor" in assembly(compiled) and "mma." in assembly(compiled)


@pytest.mark.usefixtures("interpreted_triton")
def test_kernels_with_descriptors_run_on_a_cpu_too():
    compiled, f, a, b = product_of_offset_views()
    for target in ("cpu", "interp"):
        assert torch.equal(toroid.compile(compiled.module, target=target)(a, b), f(a, b))


@pytest.mark.usefixtures("triton")
def test_three_layouts_get_three_lanes():
    def f(a, b, c):
        return (a + b.permute(1, 2, 0) + c.permute(2, 0, 1)).contiguous()

    args = [torch.randn(19, 19, 19) for _ in range(3)]
    compiled = traced(f, *args)
    assert "[:, None, None]" in compiled.source
    assert_agrees(compiled, f, args, exact=True)


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize(("rows", "wide"), [(1 << 14, False), (1 << 16, True)])
def test_indices_are_64_bit_only_where_they_must_be(rows, wide):
    text = SOFTMAX.read_text().replace("[n", f"[{rows}").replace("100", "40000")
    assert ("tl.int64" in program(text).source.split("def run")[0]) == wide


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize("pitch", [8, 1 << 30])
def test_a_symbolic_stride_picks_the_width_at_the_launch(pitch):
    text = """func.func @main(%x: !graph.tensor<u8[3, 4] strides [s, 1]>) -> !graph.tensor<u8[3, 4]> {
      %y = elem.add %x, %x : u8[3, 4]
      func.return %y : !graph.tensor<u8[3, 4]>
    }"""
    x = torch.empty_strided((3, 4), (pitch, 1), dtype=torch.uint8).copy_(torch.arange(12).view(3, 4))  # never touched
    assert torch.equal(program(text)(x), x + x)


@pytest.mark.usefixtures("interpreted_triton")
def test_a_grid_past_the_limit_of_y_is_folded_into_x():
    def launch(rows):
        text = f"""func.func @main(%x: !graph.tensor<f32[64, {rows}]>) -> !graph.tensor<f32[{rows}, 64]> {{
          %y = graph.transpose %x dims [1, 0] : f32[{rows}, 64]
          func.return %y : !graph.tensor<f32[{rows}, 64]>
        }}"""
        return ast.literal_eval(re.search(r"copy_0\(stream, (\(.*?\))", program(text).source)[1])

    assert launch(32 * 65535) == (2, 65535, 1)
    assert launch(32 * 65536) == (2 * 65536, 1, 1)


class Several(toroid.Choices):
    def pointwise_tiles(self, extents, element_bytes, cost):
        return [GpuTile((1,) * (len(extents) - 1) + (size,), 1) for size in (32, 64, 256)]


@pytest.mark.usefixtures("triton")
def test_autotuning_is_safe_for_kernels_that_write_in_place():
    def f(x, counts, ids):
        x.mul_(2)
        return counts.index_add_(0, ids, torch.ones(200))

    args = [whole_numbers(200), whole_numbers(7), torch.randint(7, (200,))]
    compiled = traced(f, *args, autotune=True, choices=Several())
    assert compiled.source.count("restore_value") == 2
    assert_agrees(compiled, f, args, exact=True)


def test_a_record_that_ships_settles_the_tile_with_no_race(monkeypatch, tmp_path):
    options = {"target": "triton", "choices": Several(gpu=toroid.Gpu.named("sm_90"))}
    module = toroid.from_torch(torch.exp, [torch.ones(1000)])
    raced = kernels_of(toroid.compile(module, autotune=True, **options).module)
    key, last = [*raced.values()][-1].candidate
    monkeypatch.setattr(cards, "resources", SimpleNamespace(files=lambda _: tmp_path))
    for winner, width in [(last, 256), ("a tile that is not offered", 32)]:
        (tmp_path / "sm_90-132.json").write_text(json.dumps({"records": {key: {"winner": winner}}}))
        source = toroid.compile(module, **options).source
        assert f"tl.arange(0, {width})" in source and "autotune" not in source


@pytest.mark.usefixtures("triton")
def test_every_default_candidate_gives_the_right_answer():
    def f(x, w):
        return (x @ w).softmax(0) + 1

    args = whole_numbers(70, 16, below=2), whole_numbers(16, 40, below=2)
    source = traced(f, *args, autotune=True).source
    for choice in range(4):
        module = load(
            re.sub(r'"CHOICE": (\d)', rf'"CHOICE": min(\1, {choice})', source), interpreted=not args[0].is_cuda
        )
        for tuner in (each for each in vars(module).values() if isinstance(each, Autotuner)):
            del tuner.configs[:-1]
        with interpreting() if not args[0].is_cuda else torch.no_grad():
            torch.testing.assert_close(module.call(*args), f(*args))


@pytest.mark.usefixtures("triton")
def test_synchronize_waits_after_each_launch():
    x = torch.randn(20, 20)
    compiled = traced(lambda x: x @ (x @ x), x, synchronize=True)
    assert len(re.findall(r"\)\n +synchronize\(device\)", compiled.source)) == 2
    torch.testing.assert_close(compiled(x), x @ x @ x, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("triton")
def test_scatters_can_be_deterministic():
    def f(base, index, source):
        return base.scatter_add(0, index, source), base.scatter(0, index, source)

    args = torch.randn(3, 20), torch.randint(3, (30, 20)), torch.randn(30, 20)
    compiled = traced(f, *args, pipeline="graph-to-loop,tile-triton{deterministic=true},triton")
    assert "atomic" not in compiled.source and "atomic_add" in traced(f, *args).source
    torch.testing.assert_close([x.cpu() for x in compiled(*args)], list(f(*(x.cpu() for x in args))), rtol=0, atol=0)


@pytest.mark.usefixtures("interpreted_triton")
def test_inline_assembly_reaches_the_ptx_and_nothing_else_runs_it():
    text = """func.func @main(%x: !graph.tensor<f32[64]>) -> !graph.tensor<f32[64]> {
      %y = elem.asm %x "ex2.approx.ftz.f32 $0, $1; // \\22quoted\\22" constraints "=f,f" : f32[64]
      %z = elem.add %y, %x
      func.return %z : !graph.tensor<f32[64]>
    }"""
    compiled = program(text)
    assert len(compile_offline(PythonModule(compiled.module), SM_90)) == 1 and "ex2.approx.ftz.f32" in assembly(
        compiled
    )
    with pytest.raises(RuntimeError, match="only on a GPU"):
        compiled(torch.ones(64))
    for target in ("cpu", "interp"):
        with pytest.raises(toroid.CompileError, match="only on a GPU"):
            program(text, target=target)


@pytest.mark.usefixtures("triton")
def test_a_row_too_long_for_registers_goes_through_a_workspace():
    class Stores(toroid.Choices):
        def should_inline(self, candidate):
            return candidate.cost < 5

    def f(x):
        grown = x.exp()
        return grown / grown.sum(1, keepdim=True) + grown.flip(1)

    x = torch.randn(3, 5000)
    assert "debug_barrier" in traced(f, x, choices=Stores()).source
    check(f, x, choices=Stores())


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize(("divisor", "divides"), [(-8, False), (2.0**127, False), (2.0**-130, True), (3, True)])
def test_a_division_is_a_product_only_where_that_is_exact(divisor, divides):
    x = torch.tensor([1, -0.0, 3e38, 1e-40, 7e-45, float("inf")])
    candidate = program(toroid.from_torch(lambda x: x / torch.full_like(x, divisor), [x]))
    assert ("div_rn" in candidate.source) == divides
    torch.testing.assert_close(candidate(x), x / torch.full_like(x, divisor), rtol=0, atol=0)
