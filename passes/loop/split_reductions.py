"""Cut a long reduction with few results into pieces that threads can share.

%s = loop.nest () ...                        %parts = loop.nest (p < 16) ...
  loop.for (i < 1000000) reduce [add]   =>     loop.for (i < 62500) reduce [add] ... %x[62500*p + i]
    ... %x[i]                                %s = loop.nest () ...
                                               loop.for (p < 16) reduce [add] ... %parts[p]
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.entry import Entry
from toroid.dialects.fields import count
from toroid.dialects.index import Expr
from toroid.dialects.types import TensorType, dtype_of
from toroid.passes.builder import Values
from toroid.passes.context import choices_of
from toroid.passes.loop.analysis import nests
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import insert_before, replace


@dataclass(frozen=True)
class SplitReductions(ModulePass):
    """Split reductions that have too few results to occupy the threads."""

    name = "split-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, choices = Entry(op), choices_of(ctx)
        for nest in nests(entry):
            if (reduction := _only_reduction(nest)) is not None:
                outputs, length = (entry.estimate(count(each.axes.data)) for each in (nest, reduction))
                pieces = min(choices.split_factor(outputs, length), entry.estimate(reduction.axes.data[0].extent))
                if pieces > 1:
                    _split(nest, reduction, pieces, entry)


def _only_reduction(nest: loop.NestOp) -> loop.ForOp | None:
    loops = [op for op in nest.block.ops if isinstance(op, loop.Loop)]
    if len(loops) != 1 or not isinstance(reduction := loops[0], loop.ForOp) or not reduction.axes.data:
        return None
    if not reduction.kinds.data or any(each.locates for each in reduction.reductions) or reduction.scans():
        return None
    stores = [op for op in nest.walk() if isinstance(op, loop.StoreOp)]
    return reduction if all(reduction.is_before_in_block(store) for store in stores) else None


def _split(nest: loop.NestOp, reduction: loop.ForOp, pieces: int, entry: Entry) -> None:
    first, *others = reduction.axes.data
    length = first.extent.ceildiv(pieces)
    shape = [*(axis.extent for axis in nest.axes.data), Expr.of(pieces)]
    builder = NestBuilder(entry.sizes, [TensorType.of(dtype_of(r), shape) for r in reduction.results], shape)
    copier = Copier(builder)
    copier.rename(nest.axes.data, builder.axes[:-1])
    copier.copy_ops(op for op in nest.block.ops if op.is_before_in_block(reduction))
    (step,) = builder.new_axes([length])
    position = copier.names[first.name] = length * builder.axes[-1].name + step.name

    def identities() -> Values:
        kinds = zip(reduction.reductions, map(dtype_of, reduction.results), strict=True)
        return [builder.constant(kind.identity(dtype), dtype) for kind, dtype in kinds]

    def body() -> Values:
        return builder.branch([first.extent - 1 - position], lambda: copier.copy_block(reduction.block), identities)

    totals = builder.loop([step, *copier.fresh_axes(others)], reduction.kinds.data, body)
    for total, output in zip(totals, builder.outputs, strict=True):
        builder.store(total, output, index_of(builder.axes))
    partial = builder.finish()
    insert_before(nest, partial)

    combiner = _Combiner.of_nest(nest, entry)
    combiner.parts, combiner.pieces = partial.results, pieces
    replace(nest, combiner.rebuild(nest))


class _Combiner(Copier):
    """Replaces the reduction by one over the pieces."""

    parts: tuple[SSAValue, ...]
    pieces: int

    def copy_loop(self, op: loop.ForOp) -> Values:
        builder = self.builder
        axes = builder.new_axes([Expr.of(self.pieces)])
        index = index_of([*builder.axes, *axes])
        return builder.loop(axes, op.kinds.data, lambda: [builder.load(part, index) for part in self.parts])
