"""One kernel text means the same to the interpreter, to LLVM and to Triton."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import toroid
from support import tiled_for

KERNELS = Path(__file__).parents[1] / "kernels"


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize("target", ["cpu", "interp", "triton"])
def test_gpu_shaped_kernels_run_on_every_target(target):
    a, b = torch.randn(37, 50), torch.randn(50, 21)
    torch.testing.assert_close(toroid.compile(KERNELS / "matmul.mlir", target=target)(a, b), a @ b)
    a[2, 40] = math.nan
    torch.testing.assert_close(
        toroid.compile(KERNELS / "softmax.mlir", target=target)(a), a.softmax(-1), equal_nan=True
    )


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 4, 8), (4, 1, 2)])
@pytest.mark.parametrize("lane", [0, 1, 2])
def test_reductions_and_scans_along_each_lane(lane, shape):
    reduced = [1 if dim == 2 - lane else size for dim, size in enumerate(shape)]
    small, sizes = f"i32<{', '.join(map(str, reduced))}>", ", ".join(map(str, shape))
    everywhere = f"[{shape[1] * shape[2]}*lane2 + {shape[2]}*lane1 + lane0]"
    program = f"""
    kernel.func @k(%x : buffer i32[{sizes}], %y : buffer i32[{sizes}]) grid () {{
      %a = kernel.load %x{everywhere} : i32<{sizes}>
      %top = kernel.reduce %a kind max lane {lane} : {small}
      %sums, %last = kernel.scan %a, %top kind add lane {lane} : i32<{sizes}>, {small}
      %wide = kernel.broadcast %last : i32<{sizes}>
      %b = elem.mul %sums, %wide
      kernel.store %b, %y{everywhere}
    }}
    func.func @main(%x: !graph.tensor<i32[{sizes}]>) -> !graph.tensor<i32[{sizes}]> {{
      %y = kernel.call @k(%x) : i32[{sizes}]
      func.return %y : !graph.tensor<i32[{sizes}]>
    }}"""
    x = np.random.default_rng(0).integers(-9, 9, shape, np.int32)
    sums = x.cumsum(2 - lane) + x.max(2 - lane, keepdims=True)
    for target in ("cpu", "interp", "triton")[: 2 + (3 not in shape)]:
        np.testing.assert_array_equal(toroid.compile(program, target=target)(x), sums * sums.take([-1], 2 - lane))


@pytest.mark.parametrize("sharers", [2, 3, 4, 8])
def test_masked_lanes_load_zero_where_others_read_the_same_element(sharers):
    program = toroid.compile(f"""
    kernel.func @k(%x : buffer i32[n], %y : buffer i32[32]) grid () {{
      %a = kernel.load %x[lane0 floordiv {sharers}] if (lane0 mod 3 >= 1, lane0 + 1 < {sharers}*n) : i32<32>
      kernel.store %a, %y[lane0]
    }}
    func.func @main(%x: !graph.tensor<i32[n]>) -> !graph.tensor<i32[32]> {{
      %y = kernel.call @k(%x) : i32[32]
      func.return %y : !graph.tensor<i32[32]>
    }}""")
    for n in (1, 3, 16):
        expected = [(lane // sharers + 1) * (lane % 3 >= 1 and lane + 1 < sharers * n) for lane in range(32)]
        assert program(np.arange(1, n + 1, dtype=np.int32)).tolist() == expected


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


def test_a_narrowing_store_of_one_lane_leaves_its_neighbours_alone():
    text = """
    kernel.func @narrow(%in : buffer i64[70, 16], %out : buffer bf16[70, 8]) grid () {
      kernel.for s = 0 to 70 {
        %one = elem.constant 1.0 : bf16<8>
        kernel.store %one, %out[8*s + lane0]
      }
      kernel.for t = 0 to 70 {
        %x = kernel.load %in[16*t + 2*lane0] if (lane0 < 1) : i64<8>
        %y = elem.cast %x : bf16<8>
        kernel.store %y, %out[8*t + lane0] if (lane0 < 1)
      }
    }
    func.func @main(%x: !graph.tensor<i64[70, 16]>) -> !graph.tensor<bf16[70, 8]> {
      %y = kernel.call @narrow(%x) : bf16[70, 8]
      func.return %y : !graph.tensor<bf16[70, 8]>
    }"""
    assert toroid.compile(text)(np.full((70, 16), 7)).tolist() == [[7] + [1] * 7] * 70
