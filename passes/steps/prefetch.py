"""Ask for memory before it is needed.

    for (slice < 4)                   prefetch in0 at piece      for (slice < 4)
      for (piece < 32, term < 8)      ahead slice elements 64      for (piece < 32, term < 8)
        %x[256*slice + 8*piece + term, j]        =>                  prefetch 8 rows of the next slice

What an access will touch is cut into runs along memory. With `ahead`, the points of `at` take turns to ask for the runs
of a later point of that axis, so the requests come evenly. Without it, each point asks for the first run of each of
its own rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from toroid.dialects import loop, schedule
from toroid.dialects.core.types import delinearised, layout_of
from toroid.dialects.index import ZERO, Expr, Ranges, simplify
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Access, Axis, Nest, Prefetch, Refused

_MOST_AT_ONCE = 8


@dataclass(frozen=True)
class _Region:
    """What an access touches in one point of an outer axis."""

    access: Access
    across: list[Axis]
    along: Axis
    """The axis that runs along memory."""
    conditions: list[Expr]
    offset: Expr


def check(nest: Nest, step: schedule.PrefetchOp) -> tuple[Place, Place, list[_Region]]:
    tensor, at = places.tensor_named(nest, step.tensor.data), places.find(nest, step.at.data)
    outer = places.find(nest, step.ahead.data) if step.ahead.data else at
    if nest.on_gpu:
        raise Refused("it is for a CPU; on a GPU, launch sets the stages of pipelined loads")
    if step.elements.data > loop.MOST_PREFETCHED:
        raise Refused(f"a run has at most {loop.MOST_PREFETCHED} elements")
    if step.distance.data > 1 and not step.ahead.data:
        raise Refused("a distance is along the axis that 'ahead' names")
    if outer.axis not in (*at.outer_axes, at.axis):
        raise Refused(f"{outer.axis.name} does not lie outside {at.axis.name}")
    known = {*nest.sizes, *(axis.name for axis in (*_stepping(outer), outer.axis))}
    ranges = Ranges().inside((axis.name, axis.most) for axis in tree.axes_of(tree.inside([nest.root])))
    regions = []
    for node, around in tree.walk([nest.root]):
        if not isinstance(node, Access) or node.tensor is not tensor or all(each is not outer.loop for each in around):
            continue
        names = tree.names_in([node]) - known
        axes = [axis for axis in tree.axes_of(around) if axis.name in names]
        if not axes or len(axes) < len(names):  # one element, or an indirect access
            continue
        offset = simplify(layout_of(tensor).offset(node.exprs), ranges)
        along = next((axis for axis in reversed(axes) if offset.stride(axis.name) == 1), axes[-1])
        inside = dropwhile(lambda each: each is not outer.loop, around)
        branches = [each for each in inside if isinstance(each, tree.Branch) and not each.results and outer is at]
        conditions = [condition for each in branches for condition in each.exprs if condition.names <= known]
        regions.append(_Region(node, [axis for axis in axes if axis is not along], along, conditions, offset))
    if not regions:
        raise Refused(f"nothing inside {outer.axis.name} walks through {step.tensor.data}")
    for axis in (*_turns(at, outer), *(axis for region in regions for axis in (*region.across, region.along))):
        if not axis.most.constant:
            raise Refused(f"the extent of {axis.name} is {axis.most}; split it, and prefetch inside the outer part")
    return at, outer, regions


def _stepping(place: Place) -> list[Axis]:
    """The axes round this one, but for those that are one tile. All the lanes of such a one are touched together."""
    return [axis for axis in place.outer_axes if axis.kind.lanes == 1 or axis.most != axis.kind.lanes]


def _turns(at: Place, outer: Place) -> list[Axis]:
    """The axes whose points take turns."""
    return [axis for axis in (*at.outer_axes, at.axis)[len(outer.outer_axes) + 1 :] if axis.kind.lanes == 1]


def rewrite(nest: Nest, step: schedule.PrefetchOp, found: tuple[Place, Place, list[_Region]]) -> Nest:
    at, outer, regions = found
    following = _following(outer, step.distance.data) if step.ahead.data else None
    asked = [each for region in regions for each in _requests(region, _turns(at, outer), following, step.elements.data)]
    axis = replace(at.axis, prefetches=tuple(dict.fromkeys([*at.axis.prefetches, *asked])))
    return tree.replaced(nest, at.loop, at.loop.with_axis(at.at, axis))


def _following(place: Place, distance: int) -> dict[str, Expr]:
    """A later point of an axis. After its last comes the first, at the next point of the axis round it."""
    axis, after = place.axis, place.axis.position + distance
    if not _stepping(place) or not axis.extent.constant or axis.kind.order == "grid":
        return {axis.name: after}
    parent = _stepping(place)[-1]
    return {axis.name: after % axis.extent, parent.name: parent.position + after // axis.extent}


def _gap(offset: Expr, axis: Axis) -> float:
    """Runs are asked for in the order of memory. An axis that moves unevenly goes outermost."""
    return (offset.stride(axis.name) or ZERO).constant or math.inf


def _requests(
    region: _Region, turns: Sequence[Axis], following: dict[str, Expr] | None, run: int
) -> Iterator[Prefetch]:
    length, kept, point = region.along.most, list[Axis](), dict[str, Expr]()
    for axis in sorted(region.across, key=lambda axis: _gap(region.offset, axis)):
        if length.offset < run and region.offset.stride(axis.name) == length:  # a run goes on into its next point
            length, point[axis.name] = length * axis.most, ZERO
        else:
            kept.insert(0, axis)
    shape = [*(axis.most for axis in kept), length.ceildiv(run) if following else Expr.of(1)]
    total, turn = math.prod(size.offset for size in shape), ZERO
    for axis in turns:
        turn = turn * axis.most + axis.position
    share = min(-(-total // math.prod(axis.most.offset for axis in turns)), _MOST_AT_ONCE)
    conditions = (*region.conditions, total - 1 - turn * share) if turns else tuple(region.conditions)
    for number in range(share):
        *across, along = delinearised(turn * share + number, shape)
        point |= zip((axis.name for axis in kept), across, strict=True)
        index = region.access.substituted({**(following or {}), **point, region.along.name: along * run}).exprs
        yield Prefetch(region.access.tensor, index, run, conditions)
