"""Which terms or columns of a product share a byte or a word of its right operand, as the program lays it out.

cat((w & 15, w >> 4), -1)      of 16 bytes      2 fields, 16 terms apart
stack((w & 15, w >> 4), -1)                     2 fields, 1 term apart
w[..., None] >> shifts & 15    of words         8 fields, 1 term apart
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block, SSAValue

from toroid.dialects import loop
from toroid.dialects.core.types import layout_of
from toroid.dialects.index import Expr, Ranges, simplify
from toroid.dialects.kernel import LANES, shuffle_pattern
from toroid.passes.analysis.contractions import Product, address_of, plain_load
from toroid.passes.analysis.narrow_parts import exprs_in, fewest_bits

_COUNTS = (2, 4, 8, 16)
"""Each field gets a copy of the body, so there are no more than this."""


@dataclass(frozen=True)
class BitFields:
    """The term `(count*run + field) * apart + cell` is that field of the element `apart*run + cell` of its column."""

    count: int
    apart: int

    @property
    def period(self) -> int:
        return self.count * self.apart


def bit_fields(product: Product) -> BitFields | None:
    """None unless each element holds several terms, and a column's elements lie side by side."""
    if not (terms := product.k.extent.constant) or plain_load(product.op.rhs.block) is not None:
        return None
    calls = (call for expr in exprs_in(product.op.rhs.block.ops) for call in expr.calls())
    periods = {terms, *(call.right.constant or 1 for call in calls if product.k.name in call.left.names)}
    layouts = (BitFields(count, each // count) for each in sorted(periods) for count in _COUNTS if each % count == 0)
    fitting = (fields for fields in layouts if terms % fields.period == 0 and _fits(product, fields))
    return max(fitting, key=lambda fields: fields.count, default=None)


def _fits(product: Product, fields: BitFields) -> bool:
    """Whether all the fields read the same neighbouring elements."""
    runs, cells = ("$run", product.k.extent // fields.period), ("$cell", Expr.of(fields.apart))
    ranges, lane = Ranges().inside([*product.owner.axes.data, runs, cells]), "$cell" if fields.apart > 1 else "$run"

    def elements(field: int) -> frozenset[tuple[SSAValue, Expr]]:
        first = Expr.of("$run") * fields.period + field * fields.apart
        term = {product.k.name: first + "$cell" if fields.apart > 1 else first}
        offsets = (
            (load.source, simplify(layout_of(load.source).offset(load.index.data).substitute(term), ranges))
            for load in _loads_taken(product.op.rhs.block, term, ranges)
        )
        return frozenset((x, at) for x, at in offsets if product.n.name in at.names and at.stride(lane) == 1)

    shared = elements(0)
    return any(all(each in elements(field) for field in range(1, fields.count)) for each in shared)


def lie_by_rows(product: Product, columns: int) -> bool:
    """Whether the weights have under a byte, and all that so many columns need for one term lies close together."""
    if fewest_bits(product) >= 8 or not product.n.extent.constant:
        return False
    ranges = Ranges().inside([*product.owner.axes.data, product.k, (LANES[0], Expr.of(columns))])
    lanes = {product.n.name: Expr.of(product.n.name) * columns + LANES[0]}
    offsets = map(address_of, product.rhs_loads())
    moving = [at.substitute(lanes) for at in offsets if {product.n.name, product.k.name} <= at.names]
    return bool(moving) and all(shuffle_pattern(simplify(at, ranges), columns) for at in moving)


def _loads_taken(block: Block, term: dict[str, Expr], ranges: Ranges) -> Iterator[loop.LoadOp]:
    """Those that certainly run."""
    for op in block.ops:
        if isinstance(op, loop.LoadOp):
            yield op
        elif isinstance(op, loop.IfOp):
            conditions = [simplify(condition.substitute(term), ranges) for condition in op.conditions.data]
            if all(map(ranges.proves, conditions)):
                yield from _loads_taken(op.then.block, term, ranges)
            elif any(map(ranges.refutes, conditions)):
                yield from _loads_taken(op.otherwise.block, term, ranges)
