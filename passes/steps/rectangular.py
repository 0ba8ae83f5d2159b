"""Turn extents that vary into guards, since the passes before the tiler know only rectangles.

for (row < min(100 - 32*strip, 32), j < 8)      =>      for (row < 32)
                                                          if (32*strip + row < 100)
                                                            for (j < 8)
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects.index.extents import upper_bounds
from toroid.passes.steps import tree
from toroid.passes.steps.tree import Loop, Nest, Node


def rectangular(nest: Nest) -> Nest:
    return tree.with_root(nest, tree.mapped([nest.root], _boxed))


def _boxed(node: Node) -> list[Node] | None:
    if not isinstance(node, Loop) or not (ragged := [axis for axis in node.axes if axis.is_ragged]):
        return None
    bodies = tuple(replace(body, nodes=tree.mapped(body.nodes, _boxed)) for body in node.bodies)
    boxed = replace(node, axes=tuple(replace(axis, extent=axis.most) for axis in node.axes), bodies=bodies)
    ends = [end - 1 - axis.name for axis in ragged for end in upper_bounds(axis.extent) if end != axis.most]
    if not node.is_plain:
        return [tree.masked(boxed, ends)]
    outer = node.axes.index(ragged[-1]) + 1
    inner = [replace(boxed, axes=boxed.axes[outer:])] if outer < len(boxed.axes) else boxed.body.nodes
    return [replace(boxed, axes=boxed.axes[:outer]).with_nodes(tree.guarded(ends, inner))]
