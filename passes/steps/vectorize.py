"""Lay an axis across a dimension of the tiles. A tail is masked, and loops inside run on whole tiles.

for (j < 100)      vectorize j lanes 16  =>      for (j < 100 lanes 16)
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.dialects.loop.kinds import MAX_DIMS
from toroid.passes.choices.gpu import power_of_two_above
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Nest, Refused


def check(nest: Nest, step: schedule.VectorizeOp) -> Place:
    place = places.find(nest, step.axis.data)
    axis = place.axis
    if axis.kind.is_in_order or axis.kind.lanes > 1:
        raise Refused(f"{axis.name} is {axis.kind} already")
    if step.dim.data >= MAX_DIMS:
        raise Refused(f"the dimensions of a tile are 0 to {MAX_DIMS - 1}")
    if not step.lanes.data and axis.most.constant is None:
        raise Refused(f"the extent of {axis.name} is {axis.most}, so say how many lanes to take")
    return place


def rewrite(nest: Nest, step: schedule.VectorizeOp, place: Place) -> Nest:
    whole = max(place.axis.most.offset, 1)
    lanes = step.lanes.data or (power_of_two_above(whole) if nest.on_gpu else whole)
    kind = replace(place.axis.kind, lanes=lanes, dim=step.dim.data if lanes > 1 else 0)
    return tree.replaced(nest, place.loop, place.loop.with_axis(place.at, replace(place.axis, kind=kind)))
