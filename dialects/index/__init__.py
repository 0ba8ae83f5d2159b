"""Integer expressions over sizes and loop axes, what is known of their ranges, and their simplifier."""

from toroid.dialects.index.expr import ONE, ZERO, Atom, Call, Expr, ExprLike, maximum, minimum, product
from toroid.dialects.index.ranges import Ranges
from toroid.dialects.index.simplify import simplify, undivided

__all__ = [
    "ONE",
    "ZERO",
    "Atom",
    "Call",
    "Expr",
    "ExprLike",
    "Ranges",
    "maximum",
    "minimum",
    "product",
    "simplify",
    "undivided",
]
