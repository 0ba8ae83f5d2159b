"""Cut an axis into several, with no short piece. It is the inverse of `merge`.

for (cell < m*n)                            factor cell as [m, n] into [i, j]      for (i < m, j < n)
  ... %x[cell mod n, cell floordiv n]                     =>                         ... %x[j, i]
"""

from __future__ import annotations

from toroid.dialects import schedule
from toroid.dialects.core.types import dense_strides
from toroid.dialects.index import ZERO, Ranges, product
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Axis, Nest, Refused


def check(nest: Nest, step: schedule.FactorOp) -> Place:
    place, extents = places.find(nest, step.axis.data), step.extents.data
    places.check_undecided(place.axis)
    places.check_unordered(place.loop)
    places.check_fresh(nest, step.into.data, freed=[place.axis.name])
    if place.axis.prefetches:
        raise Refused(f"{place.axis.name} prefetches")
    for extent in extents:
        if not extent.names <= nest.sizes or not Ranges().proves(extent):
            raise Refused(f"{extent} is not a size")
    if product(extents) != place.axis.extent:
        raise Refused(f"the extents multiply to {product(extents)}, and not to {place.axis.extent}")
    return place


def rewrite(nest: Nest, step: schedule.FactorOp, place: Place) -> Nest:
    old, extents = place.axis, step.extents.data
    axes = [
        Axis(name, extent, extent, old.kind, never_empty=old.never_empty or Ranges().proves(extent - 1))
        for name, extent in zip(step.into.data, extents, strict=True)
    ]
    position = sum((axis.position * gap for axis, gap in zip(axes, dense_strides(extents), strict=True)), ZERO)
    return tree.replaced(nest, place.loop, place.loop.substituted({old.name: position}).with_axis(place.at, *axes))
