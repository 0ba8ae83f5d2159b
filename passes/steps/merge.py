"""Count through neighbouring axes as one.

for (i < 4, j < 3)      merge [i, j] into cell      for (cell < 12)
  ... %x[i, j]                    =>                  ... %x[cell floordiv 3, cell mod 3]
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.dialects.core.types import delinearised
from toroid.dialects.index import Ranges, product, undivided
from toroid.dialects.loop.kinds import OPEN
from toroid.passes.steps import places, tree
from toroid.passes.steps.tree import Axis, Loop, Nest, Node, Refused


def check(nest: Nest, step: schedule.MergeOp) -> tuple[Nest, Loop]:
    names = list(step.axes.data)
    nest, loop = places.in_one_loop(nest, names)
    first = loop.names.index(names[0])
    if loop.names[first : first + len(names)] != names:
        raise Refused(f"they must be neighbours, outermost first, and the loop has {', '.join(loop.names)}")
    for axis in loop.axes[first : first + len(names)]:
        places.check_undecided(axis)
        if axis.is_ragged or axis.prefetches:
            raise Refused(f"{axis.name} prefetches" if axis.prefetches else f"the extent of {axis.name} varies")
    places.check_fresh(nest, [step.into.data], freed=names)
    return nest, loop


def rewrite(_: Nest, step: schedule.MergeOp, found: tuple[Nest, Loop]) -> Nest:
    (nest, loop), names = found, step.axes.data
    first, end = loop.names.index(names[0]), loop.names.index(names[-1]) + 1
    axes = loop.axes[first:end]
    extent, kind = product(axis.extent for axis in axes), next((a.kind for a in axes if a.kind != OPEN), OPEN)
    merged = Axis(step.into.data, extent, extent, kind, never_empty=all(axis.never_empty for axis in axes))
    extents = [axis.extent if extent != 0 else extent + 1 for axis in axes]
    new = loop.substituted(dict(zip(names, delinearised(merged.position, extents), strict=True)))
    new = replace(new, axes=(*new.axes[:first], merged, *new.axes[end:]))
    ranges = Ranges().inside((axis.name, axis.most) for axis in (*tree.axes_of(tree.inside([nest.root])), merged))

    def multiplied_out(node: Node) -> list[Node] | None:
        if not isinstance(node, tree.Branch):
            return None
        bodies = tuple(replace(body, nodes=tree.mapped(body.nodes, multiplied_out)) for body in node.bodies)
        exprs = tuple(undivided(each, ranges) if merged.name in each.names else each for each in node.exprs)
        return [replace(node, bodies=bodies, exprs=exprs)]

    return tree.replaced(nest, loop, *tree.mapped([new], multiplied_out))
