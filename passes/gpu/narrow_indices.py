"""Bound the size of every index in a kernel, so that a GPU can compute them in 32 bits.

    kernel.func @k(...) grid (p < n) {             kernel.func @k(...) grid (p < n) reach 100*n + 227 {
      kernel.load %x[100*p + lane0] ...     =>       kernel.load %x[100*p + lane0] ...

The bound covers masked lanes and every partial result. If it mentions sizes, each launch picks the width.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import kernel
from toroid.dialects.core.fields import Index, count
from toroid.dialects.core.op import Op
from toroid.dialects.index import Atom, Expr, Ranges, product
from toroid.dialects.index.expr import Monomial

_LARGEST = 2**63 - 1


@dataclass(frozen=True)
class NarrowIndices(ModulePass):
    """Record how large a kernel's indices can get."""

    name = "narrow-indices"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in kernel.kernels_of(op).values():
            parts: set[Expr] = set()
            _magnitude(count(function.grid.data), Ranges(), parts)
            for each, ranges in kernel.ranges_in(function).items():
                for expr in each.exprs() if isinstance(each, Op) else ():
                    _magnitude(expr, ranges, parts)
            reach = _cover(parts)
            fits = all(coefficient <= _LARGEST for _, coefficient in reach.terms)
            function.reach = Index(reach if fits else Expr.of(_LARGEST))


def _cover(bounds: Iterable[Expr]) -> Expr:
    """A bound that is at least each of these, all of whose terms are positive."""
    largest: dict[Monomial, int] = {}
    for bound in bounds:
        for monomial, coefficient in bound.terms:
            largest[monomial] = max(largest.get(monomial, 0), coefficient)
    return Expr.from_terms(largest.items())


def _magnitude(expr: Expr, ranges: Ranges, parts: set[Expr]) -> Expr:
    """A bound on the absolute value, over sizes alone. It is added to `parts`, with those of all that is inside."""

    def of_atom(atom: Atom) -> Expr:
        if isinstance(atom, str):
            ends = ranges.bounds.get(atom)
            bound = Expr.of(atom) if ends is None else _cover(_magnitude(end, ranges, parts) for end in ends)
            parts.add(bound)
            return bound
        left, right = _magnitude(atom.left, ranges, parts), _magnitude(atom.right, ranges, parts)
        if atom.kind == "floordiv":
            return left // atom.right + (not ranges.proves(atom.left)) if atom.right.constant else left
        return right if atom.kind == "mod" else _cover([left, right])

    terms = [product(map(of_atom, monomial)) * abs(coefficient) for monomial, coefficient in expr.terms]
    parts.add(total := sum(terms, Expr.of(0)))
    return total
