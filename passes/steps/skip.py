"""Leave out the tiles whose sums a mask discards, such as those above a causal diagonal.

    for (panel < 4, row < 6, column < 64)        skip panel      for (panel < 4)
      %sums[...] = contract ...                      =>            if (64*panel <= first_row + 5)
    ... if (j <= i) %sums[...] else -inf                             for (row < 6, column < 64) ...

A point is skipped if the mask fails at the corner of its tile that is the most likely to pass.
"""

from __future__ import annotations

from toroid.dialects import schedule
from toroid.dialects.index import Expr
from toroid.dialects.index.extents import is_boundable
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Nest, Refused


def check(nest: Nest, step: schedule.SkipOp) -> tuple[Nest, Place, list[Expr]]:
    nest, place = places.cut_after(nest, step.axis.data)
    found = list(tree.walk(place.loop.body.nodes))
    own = {node.results[0] for node, _ in found if isinstance(node, tree.Local)}
    stores = [(node, around) for node, around in found if isinstance(node, tree.Store) and node.tensor not in own]
    if not place.loop.is_plain or len({node.used_where for node, _ in stores}) != 1 or tree.can_fail([place.loop]):
        raise Refused(f"there must be nothing inside {place.axis.name} but what accumulate made, and no check")
    store, around = stores[0]
    inner, outer = tree.axes_of(around), {axis.name for axis in (*place.outer_axes, place.axis)}
    names = {axis.name for axis in inner}
    conditions = [
        places.largest_over(condition, inner)
        for condition in store.used_where
        if condition.names <= names | outer | nest.sizes and is_boundable(condition, names)
    ]
    if not conditions:
        raise Refused(f"no mask on indices discards what is stored inside {place.axis.name}")
    return nest, place, conditions


def rewrite(_: Nest, step: schedule.SkipOp, found: tuple[Nest, Place, list[Expr]]) -> Nest:
    nest, place, conditions = found
    return tree.replaced(nest, place.loop, place.loop.with_nodes(tree.guarded(conditions, place.loop.body.nodes)))
