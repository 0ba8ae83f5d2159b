"""Let the producer of a padded tensor write straight into the middle of it.

    %a = loop.nest (i < 8) ... store to %out[i]          %edges = loop.nest (side < 2) ... put 0 at %out[9*side]
    %y = loop.nest (i < 10) ...                    =>    %y = loop.nest (i < 8) ... put at %out[i + 1] from %edges
      if (i >= 1, i < 9) %a[i - 1] else 0

Other nests that read the tensor then read it there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import OpResult, SSAValue

from toroid.dialects import elem, graph, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Indices
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import layout_of
from toroid.dialects.index import ZERO, Expr, Ranges
from toroid.passes.loop.builder import Index, NestBuilder, index_of
from toroid.passes.rewriting import erase, insert_before, replace_results
from toroid.passes.steps.store_into.redirect import may_redirect, only_choice, redirected

Places = Sequence[tuple[int, int]]
"""For each dimension of the padded tensor: the dimension of the source, and the margin before it."""


@dataclass(frozen=True)
class Padding:
    nest: loop.NestOp
    tensor: OpResult
    filler: elem.ConstantOp
    places: Places

    @staticmethod
    def of(nest: loop.NestOp, entry: Entry) -> Padding | None:
        if (body := only_choice(nest)) is None or any(len(region.block.ops) != 2 for region in body[0].regions):
            return None
        choice, store = body
        load, filler = (yielded(region.block)[0].owner for region in choice.regions)
        if not isinstance(load, loop.LoadOp) or not isinstance(filler, elem.ConstantOp):
            return None
        tensor = load.source
        if not isinstance(tensor, OpResult) or not may_redirect(tensor):
            return None
        only_loaded = all(isinstance(use.operation, loop.LoadOp) for use in tensor.uses)
        if not only_loaded or not layout_of(store.destination).names.isdisjoint(entry.binders):
            return None
        places = _places(nest, store, choice, load)
        return None if places is None else Padding(nest, tensor, filler, places)

    @property
    def keeps_order(self) -> bool:
        """Whether the producer would still write along memory."""
        layouts = layout_of(self.nest.results[0]), layout_of(self.tensor)
        padded, own = ([dim for dim in each.dense_order or () if each.shape[dim] != 1] for each in layouts)
        return bool(padded and own) and self.places[padded[-1]][0] == own[-1]

    def rewrite(self, entry: Entry) -> SSAValue:
        nest, tensor, producer, layout = self.nest, self.tensor, self.tensor.op, layout_of(self.nest.results[0])

        def moved(index: Index) -> Index:
            return [index[dim] + margin for dim, margin in self.places]

        insert_before(producer, empty := graph.EmptyOp.make([], nest.result_types))
        whole: SSAValue = empty.result
        for at, (dim, margin) in enumerate(self.places):
            if width := max(margin, (layout.shape[at] - layout_of(tensor).shape[dim]).offset - margin):
                insert_before(producer, edges := _edges(whole, at, width, self.filler, entry))
                whole = edges.results[0]
        whole = redirected(tensor, moved, whole, entry)
        replace_results(nest, [whole])
        for reader in (use.operation for use in list(tensor.uses)):
            assert isinstance(reader, loop.LoadOp)
            reader.operands, reader.index = [whole], Indices(tuple(moved(reader.index.data)))
        erase(producer)
        return whole


def _places(nest: loop.NestOp, store: loop.StoreOp, choice: loop.IfOp, load: loop.LoadOp) -> Places | None:
    """If the nest copies the whole of a tensor, and exactly its elements, into the middle of its result."""
    shape, source = layout_of(store.destination).shape, layout_of(load.source).shape
    unused, places, bounds = set(range(len(source))), [], list[Expr]()
    for position, size in zip(store.index.data, shape, strict=True):
        gaps = ((dim, (position - load.index.data[dim]).constant) for dim in sorted(unused))
        dim, margin = next(((dim, gap) for dim, gap in gaps if gap is not None), (0, -1))
        whole = (position == 0 and size == 1) or (position.name, size) in nest.axes.data
        if margin < 0 or not whole or (after := (size - source[dim] - margin).constant) is None or after < 0:
            return None
        if not Ranges().proves(size - 2 * max(margin, after)):
            return None
        unused.remove(dim)
        places.append((dim, margin))
        bounds += [position - margin] * (margin > 0) + [source[dim] - 1 + margin - position] * (after > 0)
    return places if not unused and set(bounds) == set(choice.conditions.data) else None


def _edges(base: SSAValue, dim: int, width: int, filler: elem.ConstantOp, entry: Entry) -> loop.NestOp:
    """Fill both ends of a dimension. What that covers of the middle is written again later."""
    layout = layout_of(base)
    order = layout.dense_order or range(len(layout.shape))
    extents = [Expr.of(width) if d == dim else layout.shape[d] for d in order]
    builder = NestBuilder(entry.sizes, [base.type], [Expr.of(2), *extents])
    side, *positions = index_of(builder.axes)
    index = [
        positions[order.index(d)] + (side * (size - width) if d == dim else ZERO) for d, size in enumerate(layout.shape)
    ]
    builder.update(builder.constant(filler.value, layout.dtype), base, builder.outputs[0], index, "put")
    return builder.finish()
