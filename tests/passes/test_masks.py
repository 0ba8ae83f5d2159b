"""Masks: those that are partly constant, which LLVM has got wrong, and those that logic on positions becomes."""

import random

import numpy as np
import pytest
import torch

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


def test_random_logic_on_positions():
    draw = random.Random(0)

    def formula(depth):
        if depth == 0 or draw.random() < 0.2:
            return f"({draw.choice(['i', 'j', 'i - j'])} {draw.choice(['<', '>=', '==', '!='])} {draw.randint(-2, 7)})"
        return f"{draw.choice(['', '~'])}({formula(depth - 1)} {draw.choice('&&||^')} {formula(depth - 1)})"

    formulas = [formula(draw.randint(1, 3)) for _ in range(60)]

    def function(x):
        positions = {"i": torch.arange(6)[:, None].expand(6, 7), "j": torch.arange(7).expand(6, 7)}
        return [torch.where(eval(text, positions), x, -x) for text in formulas]

    x, pipeline = torch.rand(6, 7) + 1, "fold,graph-to-loop,propagate-indices"
    found = toroid.compile(toroid.from_torch(function, [x]), target="interp", pipeline=pipeline)(x)
    assert [text for text, a, b in zip(formulas, found, function(x), strict=True) if not torch.equal(a, b)] == []
