"""Simplify indices with the ranges of their axes, and drop the masks and checks that ranges decide.

    loop.nest (i < 4, j < 8) ...                          loop.nest (i < 4, j < 8) ...
      loop.if (j < 8) {                           =>        loop.load %x[i, j]
        loop.load %x[(8*i + j) floordiv 8, j mod 8]

The identities are in `dialects/index/simplify.py`. `NestBuilder` applies them to whatever it builds, so this
pass only has to rebuild the nests that they would change.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.op import Op
from toroid.passes.analysis.nests import nests
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import replace


@dataclass(frozen=True)
class SimplifyIndices(ModulePass):
    """Simplify indices, masks and bounds checks with value ranges."""

    name = "simplify-indices"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        for nest in nests(entry):
            if any(map(_may_simplify, nest.walk())):
                replace(nest, Copier.of_nest(nest, entry).rebuild(nest))


def _may_simplify(op: Operation) -> bool:
    if isinstance(op, loop.IfOp | loop.BindIndexOp):
        return True
    return isinstance(op, Op) and any(any(expr.calls()) for expr in op.exprs())
