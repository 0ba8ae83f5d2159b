"""Copy the body for each point of an axis of fixed extent, or for each tile if it is vectorised.

for (p < 3)      unroll [p]  =>      for (p < 3 unrolled)
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.passes.steps import places, tree
from toroid.passes.steps.tree import Nest, Refused


def check(nest: Nest, step: schedule.UnrollOp) -> None:
    for name in step.axes.data:
        if places.find(nest, name).axis.kind.order == "grid":
            raise Refused(f"{name} is on the grid")


def rewrite(nest: Nest, step: schedule.UnrollOp, _: None) -> Nest:
    for name in step.axes.data:
        place = places.find(nest, name)
        axis = replace(place.axis, kind=replace(place.axis.kind, order="unrolled"))
        nest = tree.replaced(nest, place.loop, place.loop.with_axis(place.at, axis))
    return nest
