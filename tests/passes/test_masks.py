"""Masks that are partly constant, which LLVM has got wrong."""

import numpy as np
import pytest

import toroid
from toroid.dialects.core.dtypes import DType

KERNEL = """
kernel.func @k(%x : buffer {t}[{width}], %y : buffer {t}[{width}, {width}]) grid () threads 1 {{
{body}
}}
func.func @main(%x: !host.buffer<{t}[{width}]>, %n: !graph.size<n>) -> !host.buffer<{t}[{width}, {width}]> {{
  %y = host.alloc : buffer {t}[{width}, {width}]
  host.launch @k(%x, %y)
  func.return %y : !host.buffer<{t}[{width}, {width}]>
}}
"""
ROW = """
  %a{row} = kernel.load %x[lane0] if (lane0 < {row}, lane0 < n) : {t}<{width}>
  kernel.store %a{row}, %y[{row}*{width} + lane0]
"""


@pytest.mark.parametrize(
    ("dtype", "width"), [("f32", 16), ("f32", 32), ("f32", 64), ("i32", 32), ("f64", 8), ("f64", 32)]
)
def test_a_load_obeys_a_fixed_and_a_varying_bound(dtype, width):
    body = "".join(ROW.format(row=row, t=dtype, width=width) for row in range(width))
    program = toroid.compile(KERNEL.format(t=dtype, width=width, body=body), pipeline=())
    x, lanes = np.arange(1, width + 1, dtype=DType(dtype).numpy), np.arange(width)
    for n in (3, width - 3, width + 5):
        np.testing.assert_array_equal(program(x, n), np.where((lanes < lanes[:, None]) & (lanes < n), x, 0))
