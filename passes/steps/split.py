"""Cut an axis into pieces. The last may be shorter, and then the inner extent depends on the outer axis.

for (i < 100)           split i by 32 into [strip, row]      for (strip < 4, row < min(100 - 32*strip, 32))
  ... %x[i]                           =>                       ... %x[32*strip + row]
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from toroid.dialects import schedule
from toroid.dialects.index import Expr, minimum
from toroid.dialects.index.extents import upper_bounds
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Axis, Nest


def check(nest: Nest, step: schedule.SplitOp) -> Place:
    place = places.find(nest, step.axis.data)
    places.check_undecided(place.axis)
    places.check_unordered(place.loop)
    places.check_fresh(nest, step.into.data, freed=[place.axis.name])
    return place


def rewrite(nest: Nest, step: schedule.SplitOp, place: Place) -> Nest:
    outer, inner = pieces(place.axis, step.by.data, *step.into.data)
    position = {place.axis.name: inner.position if outer.most == 1 else outer.position * step.by.data + inner.position}
    loop = place.loop.substituted(position)
    inner = replace(inner, prefetches=loop.axes[place.at].prefetches)
    return tree.replaced(nest, place.loop, loop.with_axis(place.at, outer, inner))


def pieces(axis: Axis, length: int, outer: str, inner: str) -> tuple[Axis, Axis]:
    """The axis that counts the pieces, and the one that runs along a piece."""
    bounds, count = upper_bounds(axis.extent), axis.most.ceildiv(length)
    first = Axis(outer, axis.extent.ceildiv(length), count, axis.kind, never_empty=axis.never_empty)
    if count == 1:
        return first, Axis(inner, axis.extent, axis.most, axis.kind, length, never_empty=True)
    # A bound that the length divides can't cut a piece short.
    rests = [bound - first.position * length for bound in bounds if bound % length != 0]
    extent = reduce(minimum, rests, Expr.of(length))
    return first, Axis(inner, extent, Expr.of(length), axis.kind, length, never_empty=True)
