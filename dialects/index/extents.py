"""Extents that depend on outer axes, such as the `min(32, n - 32*p)` of a tail or the `i + 1` of a triangle."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Set

from toroid.dialects.index.expr import ONE, ZERO, Atom, Call, Expr
from toroid.dialects.index.ranges import Ranges
from toroid.dialects.index.simplify import simplify


def upper_bounds(extent: Expr) -> list[Expr]:
    """The expressions that an extent is the least of."""
    atom = extent.atom
    if isinstance(atom, Call) and atom.kind == "min":
        return [*upper_bounds(atom.left), *upper_bounds(atom.right)]
    return [extent]


def is_boundable(expr: Expr, axes: Set[str]) -> bool:
    """Return True if no axis is multiplied by anything but numbers and sizes, and no divisor has an axis."""
    for monomial, _ in expr.terms:
        moving = [atom for atom in monomial if not Expr.of(atom).names.isdisjoint(axes)]
        if moving and (len(moving) > 1 or any(isinstance(atom, Call) and atom not in moving for atom in monomial)):
            return False
    calls = (atom for atom in expr.atoms() if isinstance(atom, Call))
    return all(
        is_boundable(call.left, axes)
        and (call.right.names.isdisjoint(axes) if call.divides else is_boundable(call.right, axes))
        for call in calls
    )


def largest(expr: Expr, extents: Mapping[str, Expr]) -> Expr:
    """An upper bound without the axes in `extents`, each of which runs from zero up to its extent there."""
    return _bound(expr, extents, upper=True)


def smallest(expr: Expr, extents: Mapping[str, Expr]) -> Expr:
    return _bound(expr, extents, upper=False)


def longest(extent: Expr, extents: Mapping[str, Expr]) -> Expr:
    """How long an axis can be, whatever the axes around it are. It is a number wherever a number will do."""
    if extent.names.isdisjoint(extents):
        return extent
    bound = simplify(largest(extent, extents), Ranges())
    most = Ranges().interval(bound)[1]
    return Expr.of(int(most)) if math.isfinite(most) else bound


def box(axes: Iterable[tuple[str, Expr]]) -> dict[str, Expr]:
    """How long each of some nested axes can be, in terms of sizes alone."""
    extents: dict[str, Expr] = {}
    for name, extent in axes:
        extents[name] = longest(extent, extents)
    return extents


def _bound(expr: Expr, extents: Mapping[str, Expr], *, upper: bool) -> Expr:
    total = ZERO
    for monomial, coefficient in expr.terms:
        term = ONE * coefficient
        for atom in monomial:
            term *= _atom_bound(atom, extents, upper=upper == (coefficient > 0))
        total += term
    return total


def _atom_bound(atom: Atom, extents: Mapping[str, Expr], *, upper: bool) -> Expr:
    if Expr.of(atom).names.isdisjoint(extents):
        return Expr.of(atom)
    if isinstance(atom, str):
        return extents[atom] - 1 if upper else ZERO
    if atom.kind == "mod":
        return _bound(atom.right - 1, extents, upper=True) if upper else ZERO
    return atom.rebuilt(_bound(atom.left, extents, upper=upper), _bound(atom.right, extents, upper=upper))
