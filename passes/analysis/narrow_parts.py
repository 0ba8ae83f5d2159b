"""The fewest bits that the right operand of a product can be computed from.

A 4-bit weight is spelled as shifts, masks, a zero point and a scale. Whatever the spelling, its parts are an integer
of four bits for each term, and a float for each group of terms.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from xdsl.ir import Block, Operation, SSAValue

from toroid.dialects import elem, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import Op, yielded
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import Expr, Ranges, simplify
from toroid.passes.analysis.contractions import Product, before_widening
from toroid.passes.analysis.value_ranges import IntegerSpans

_MOST_BITS = 12
"""For each term. Above it, the arithmetic is not worth doing again each time the operand is read."""


@dataclass(frozen=True)
class Part:
    value: SSAValue
    cell: DType
    """The type that it is stored in."""
    bits: int
    """Of one element. If the cell has more, it holds the elements of neighbouring terms, the first lowest."""
    group: int = 1
    """How many neighbouring terms have the same element. Zero is all of them."""

    @staticmethod
    def whole(value: SSAValue, group: int = 1) -> Part:
        return Part(value, dtype_of(value), 8 * dtype_of(value).size, group)

    @property
    def per_cell(self) -> int:
        return 8 * self.cell.size // self.bits


def narrow_parts(product: Product) -> list[Part]:
    block, spans = product.op.rhs.block, IntegerSpans()
    whole = before_widening(yielded(block)[0])

    @cache
    def parts_of(value: SSAValue) -> frozenset[Part]:
        exprs = exprs_in(needed_ops(block, [value]))
        if all(product.n.name not in expr.names for expr in exprs):
            return frozenset()
        own = frozenset([_part(value, spans.of(value), run_of_equals(exprs, product.k))])
        if not (inputs := _inputs(block, value)):
            return own
        return min(own, frozenset().union(*map(parts_of, inputs)), key=_bits_per_term)

    parts, plain = parts_of(whole), Part.whole(whole)
    if not 0 < _bits_per_term(parts) <= min(_MOST_BITS, plain.bits - 1):
        return [plain]
    return [part for op in block.ops for part in parts if part.value.owner is op]


def fewest_bits(product: Product) -> int:
    """Of the parts that each term has one of."""
    return min((part.bits for part in narrow_parts(product) if part.group == 1), default=64)


def is_dequantised(product: Product) -> bool:
    """Whether the operand is computed from parts that are narrower than itself."""
    whole = before_widening(yielded(product.op.rhs.block)[0])
    return narrow_parts(product) != [Part.whole(whole)]


def needed_ops(block: Block, values: Iterable[SSAValue], given: Iterable[SSAValue] = ()) -> list[Operation]:
    """The ops of a block that compute some values from those that are given, in order."""
    wanted, known, names, found = set(values), set(given), set[str](), []
    for op in reversed(block.ops):
        binds = isinstance(op, loop.BindIndexOp) and op.index_name in names
        if binds or not (wanted - known).isdisjoint(op.results):
            found.append(op)
            wanted.update(operand for inner in op.walk() for operand in inner.operands)
            names.update(name for expr in exprs_in([op]) for name in expr.names)
    return found[::-1]


def exprs_in(ops: Iterable[Operation]) -> list[Expr]:
    return [expr for op in ops for inner in op.walk() if isinstance(inner, Op) for expr in inner.exprs()]


def _inputs(block: Block, value: SSAValue) -> list[SSAValue]:
    """The operands of a function, or the positions at which a table is looked up."""
    if isinstance(op := value.owner, loop.LoadOp):
        names = {name for index in op.index.data for name in index.names}
        return [bind.value for bind in block.ops if isinstance(bind, loop.BindIndexOp) and bind.index_name in names]
    return list(op.operands) if isinstance(op, elem.ApplyOp) else []


def run_of_equals(exprs: list[Expr], k: Axis) -> int:
    """For how many neighbouring points of an axis the expressions stay the same. Zero is all of them."""
    if not (moving := [expr for expr in exprs if k.name in expr.names]):
        return 0
    divisors = {call.right.constant or 1 for expr in moving for call in expr.calls() if call.divides}
    for length in sorted(divisors, reverse=True):
        ranges, position = Ranges().inside([k, ("$term", Expr.of(length))]), Expr.of(k.name) * length + "$term"
        if all("$term" not in simplify(expr.substitute({k.name: position}), ranges).names for expr in moving):
            return length
    return 1


def _part(value: SSAValue, span: tuple[int, int] | None, group: int) -> Part:
    if span is not None and group == 1:
        low, high = span
        bits = max((-1 - low).bit_length(), high.bit_length()) + 1 if low < 0 else high.bit_length()
        if bits <= 4:
            return Part(value, DType.I32 if low < 0 else DType.U32, 4 if bits > 2 else 2)
        if bits <= 8:
            return Part(value, DType.I8 if low < 0 else DType.U8, 8)
    return Part.whole(value, group)


def _bits_per_term(parts: Iterable[Part]) -> float:
    """An element that all terms share counts for a little, so that fewer of them are better."""
    return math.fsum(part.bits / (part.group or 1 << 20) for part in parts)
