"""One kernel text means the same to the interpreter, to LLVM and to Triton."""

import importlib.util
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import toroid
from support import tiled_for
from toroid.backends.triton.printer import print_kernels
from toroid.dialects.text import parse_file

KERNELS = Path(__file__).parent / "kernels"


def triton_kernel(name, folder):
    """Triton reads a kernel's source, so it must come from a file."""
    path = folder / f"{name}.py"
    path.write_text(print_kernels(parse_file(KERNELS / f"{name}.mlir")))
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, f"{name}_")


@pytest.mark.parametrize("target", ["cpu", "interp"])
def test_gpu_shaped_kernels_run_on_the_cpu(target):
    a, b = torch.randn(37, 50), torch.randn(50, 21)
    torch.testing.assert_close(toroid.compile(KERNELS / "softmax.mlir", target=target)(a), a.softmax(-1))
    torch.testing.assert_close(toroid.compile(KERNELS / "matmul.mlir", target=target)(a, b), a @ b)


def test_softmax_in_tritons_interpreter(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    x, y = torch.randn(7, 50), torch.empty(7, 50)
    x[2, 40] = math.nan
    triton_kernel("softmax", tmp_path)[(2,)](x, y, 7, 50)
    torch.testing.assert_close(y, x.softmax(-1), equal_nan=True)


def test_matmul_in_tritons_interpreter(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    a, b, c = torch.randn(37, 50), torch.randn(50, 21), torch.empty(37, 21)
    triton_kernel("matmul", tmp_path)[(3 * 2,)](a, b, c, 50, 37, 21)
    torch.testing.assert_close(c, a @ b)


@pytest.mark.parametrize("lane", [0, 1, 2])
def test_reductions_and_scans_along_each_lane(lane):
    shape = [2, 3, 5]
    reduced = [1 if dim == 2 - lane else size for dim, size in enumerate(shape)]
    small = f"i32<{', '.join(map(str, reduced))}>"
    everywhere = "[15*lane2 + 5*lane1 + lane0]"
    program = f"""
    kernel.func @k(%x : buffer i32[2, 3, 5], %y : buffer i32[2, 3, 5]) grid () {{
      %a = kernel.load %x{everywhere} : i32<2, 3, 5>
      %top = kernel.reduce %a kind max lane {lane} : {small}
      %sums, %last = kernel.scan %a, %top kind add lane {lane} : i32<2, 3, 5>, {small}
      %wide = kernel.broadcast %last : i32<2, 3, 5>
      %b = elem.mul %sums, %wide
      kernel.store %b, %y{everywhere}
    }}
    func.func @main(%x: !graph.tensor<i32[2, 3, 5]>) -> !graph.tensor<i32[2, 3, 5]> {{
      %y = kernel.call @k(%x) : i32[2, 3, 5]
      func.return %y : !graph.tensor<i32[2, 3, 5]>
    }}"""
    x = np.random.default_rng(0).integers(-9, 9, shape, np.int32)
    sums = x.cumsum(2 - lane) + x.max(2 - lane, keepdims=True)
    for target in ("cpu", "interp"):
        np.testing.assert_array_equal(toroid.compile(program, target=target)(x), sums * sums.take([-1], 2 - lane))


def test_a_local_has_a_copy_for_each_lane_of_a_square_tile():
    program = toroid.compile(
        """
    func.func @main(%x: !graph.tensor<f32[40, 50]>) -> !graph.tensor<f32[50, 40]> {
      %y = loop.nest (i < 50, j < 40) into (%out : f32[50, 40]) {
        %cell = loop.local : f32[1]
        %a = loop.load %x[j, i]
        loop.store %a, %cell[0]
        %b = loop.load %cell[0]
        loop.store %b, %out[i, j]
      }
      func.return %y : !graph.tensor<f32[50, 40]>
    }""",
        pipeline="tile-cpu,bufferize",
        choices=tiled_for("avx2"),
    )
    x = torch.randn(40, 50)
    assert "f32<8, 8>" in str(program.module)
    assert torch.equal(program(x), x.T)
