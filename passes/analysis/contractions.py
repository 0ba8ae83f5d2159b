"""What the passes and schedules for matrix products need to know about a contraction."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.ir import Block

from toroid.dialects import elem, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import Expr, Ranges, simplify
from toroid.passes.choices import MatmulShape

_FAR_BYTES = 1024
"""Elements this far apart compete for a few sets of the cache."""


@dataclass(frozen=True)
class Product:
    """A contraction with both rows and columns, and the loop that it stands in."""

    owner: loop.Loop
    op: loop.ContractOp
    m: Axis
    n: Axis
    batch: tuple[Axis, ...]

    @staticmethod
    def of(owner: loop.Loop) -> Product | None:
        op = owner.contraction()
        if op is None or not op.rows.data or not op.columns.data or len(op.axes.data) > 1:
            return None
        axes = {axis.name: axis for axis in owner.axes.data}
        return Product(owner, op, axes.pop(op.rows.data[-1]), axes.pop(op.columns.data[-1]), tuple(axes.values()))

    @property
    def k(self) -> Axis:
        return self.op.axes.data[0]

    def shape(self, entry: Entry) -> MatmulShape:
        batch, m, n, k = map(entry.estimate, (count(self.batch), self.m.extent, self.n.extent, self.k.extent))
        size, alone = dtype_of(self.op.result).size, isinstance(self.owner, loop.ForOp)
        by_rows = (load := plain_load(self.op.rhs.block)) is not None and address_of(load).stride(self.n.name) == 1
        return MatmulShape(batch, m, n, k, size, self.panel(), alone, self.run_of_lhs(entry) is None, by_rows)

    def run_of_lhs(self, entry: Entry) -> int | None:
        """How many steps along k the left operand can be read in place for. Zero is all of them, and None is none."""
        load, dtype = plain_load(self.op.lhs.block), dtype_of(self.op.result)
        if load is None or dtype_of(load.result) is not dtype:
            return None
        offset = address_of(load)
        if (step := offset.stride(self.k.name)) is None or not step.names <= set(entry.sizes):
            run = run_length(offset, self.k) if step is None else None
            return run if run and run > 2 else None
        return None if entry.estimate(step) * dtype.size >= _FAR_BYTES and offset.stride(self.m.name) == 1 else 0

    def panel(self) -> int | None:
        """How wide the panels are, if the right operand lies in panels already: each row of one follows the last."""
        if (load := plain_load(self.op.rhs.block)) is None:
            return None
        offset = address_of(load)
        width = (offset.stride(self.k.name) or Expr.of(0)).constant
        if not width or width < 0 or width.bit_count() != 1:
            return None
        ranges = Ranges().inside(loop.axes_around(load)).between("$column", 0, width - 1)
        within = simplify(offset.substitute({self.n.name: Expr.of(self.n.name) * width + "$column"}), ranges)
        return width if within.stride("$column") == 1 else None


def plain_load(block: Block) -> loop.LoadOp | None:
    """The load that an operand is, perhaps widened."""
    match list(block.ops):
        case [loop.LoadOp() as load, _]:
            return load
        case [loop.LoadOp() as load, elem.ApplyOp() as cast, _] if cast.FUNCTION.name == "cast":
            return load if yielded(block)[0] is cast.result else None
    return None


def address_of(load: loop.LoadOp) -> Expr:
    return simplify(layout_of(load.source).offset(load.index.data), Ranges().inside(loop.axes_around(load)))


def run_length(offset: Expr, axis: Axis) -> int | None:
    """For how many steps along an axis of fixed extent an offset moves evenly, from each multiple of that."""
    if axis.extent.constant is None:
        return None
    calls = (call for call in offset.calls() if call.left.name == axis.name)
    run = math.gcd(axis.extent.constant, *(call.right.constant or 1 for call in calls))
    ranges = Ranges().inside([axis, ("$step", Expr.of(run))])
    within = simplify(offset.substitute({axis.name: Expr.of(axis.name) * run + "$step"}), ranges)
    return run if run and within.stride("$step") is not None else None
