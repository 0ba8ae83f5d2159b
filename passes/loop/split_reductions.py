"""Cut a long reduction with few results into pieces that threads or programs can share.

%s = loop.nest () ...                        %parts = loop.nest (p < 16) ...
  loop.for (i < 1000000) reduce [add]   =>     loop.for (i < 62500) reduce [add] ... %x[62500*p + i]
    ... %x[i]                                %s = loop.nest () ...
                                               loop.for (p < 16) reduce [add] ... %parts[p]
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axes, Axis, count
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import TensorType, dense_strides, dtype_of
from toroid.dialects.index import Expr
from toroid.passes.analysis.nests import nests, runs_along_memory
from toroid.passes.builder import Values
from toroid.passes.choices import ReductionShape
from toroid.passes.context import choices_of
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import insert_before, replace
from toroid.passes.tuning import fastest, is_tuning

_GRANULE = 16
"""A GPU loads several elements at once only from a piece that starts at a multiple of this."""


@dataclass(frozen=True)
class SplitReductions(ModulePass):
    """Split reductions that have too few results to occupy the machine."""

    name = "split-reductions"

    gpu: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, choices = Entry(op), choices_of(ctx, op)
        for nest in nests(entry):
            if (reduction := only_reduction(nest)) is None:
                continue
            outputs, length = (entry.estimate(count(each.axes.data)) for each in (nest, reduction))
            wanted = choices.split_factor(
                ReductionShape(outputs, length, runs_along_memory(reduction, entry)), self.gpu
            )
            if is_tuning(ctx, outputs * length) and length >= 64 * outputs:
                factors = {f"{n} pieces": n for n in (wanted, 1, choices.target.cores, 8 * choices.target.cores)}
                candidates = {label: partial(self._split_all, n) for label, n in factors.items()}
                wanted = factors[fastest(ctx, self, f"{outputs} reductions of {length}", entry, [nest], candidates)]
            self._split_into(wanted, nest, entry)

    def _split_all(self, wanted: int, piece: ModuleOp) -> None:
        for nest in nests(entry := Entry(piece)):
            self._split_into(wanted, nest, entry)

    def _split_into(self, wanted: int, nest: loop.NestOp, entry: Entry) -> None:
        if wanted > 1 and (reduction := only_reduction(nest)) is not None:
            cut = max(reduction.axes.data, key=lambda axis: min(entry.estimate(axis.extent), wanted))
            if (pieces := min(wanted, entry.estimate(cut.extent))) > 1:
                aligned = self.gpu and cut == reduction.axes.data[-1] and entry.estimate(cut.extent) >= 64 * pieces
                _split(nest, reduction, cut, pieces, _GRANULE if aligned else 1, entry)


def only_reduction(nest: loop.NestOp) -> loop.ForOp | None:
    loops = [op for op in nest.block.ops if isinstance(op, loop.Loop)]
    if len(loops) != 1 or not isinstance(reduction := loops[0], loop.ForOp) or not reduction.axes.data:
        return None
    if not reduction.kinds.data or reduction.scans() or nest.updates():
        return None
    stores = [op for op in nest.walk() if isinstance(op, loop.StoreOp)]
    after = all(store.parent is nest.block and reduction.is_before_in_block(store) for store in stores)
    return reduction if after else None


def _split(nest: loop.NestOp, reduction: loop.ForOp, cut: Axis, pieces: int, granule: int, entry: Entry) -> None:
    length = cut.extent.ceildiv(pieces * granule) * granule
    shape = [*(axis.extent for axis in nest.axes.data), Expr.of(pieces)]
    across = not runs_along_memory(reduction, entry)  # then the pieces go outermost, and each is a stretch of memory
    types = [parts_type(nest, result, Expr.of(pieces), across) for result in reduction.results]
    builder = NestBuilder(entry.sizes, types, shape)
    copier = Copier(builder)
    copier.rename(nest.axes.data, builder.axes[:-1])
    copier.copy_ops(op for op in nest.block.ops if op.is_before_in_block(reduction))
    axes = copier.fresh_axes([Axis(axis.name, length) if axis == cut else axis for axis in reduction.axes.data])
    start = length * builder.axes[-1].name
    position = copier.names[cut.name] = start + copier.names[cut.name]
    groups = loop.shared_out(reduction.reductions, list(map(dtype_of, yielded(reduction.block))))

    def body() -> Values:
        terms, nothing = lambda: copier.copy_block(reduction.block), lambda: identities(builder, reduction)
        return builder.branch([cut.extent - 1 - position], terms, nothing)

    totals = builder.loop(axes, reduction.kinds.data, body)
    parts = []
    for (kind, _), (_, state) in zip(groups, loop.shared_out([k.merged_by for k, _ in groups], totals), strict=True):
        parts += [state[0], builder.apply("add", [state[1], builder.value(start)])] if kind.locates else state
    for part, output in zip(parts, builder.outputs, strict=True):
        builder.store(part, output, index_of(builder.axes))
    partial = builder.finish()
    if across:
        partial.axes = Axes((builder.axes[-1], *builder.axes[:-1]))
    insert_before(nest, partial)

    replace(nest, combined(nest, partial.results, Expr.of(pieces), entry))


def parts_type(nest: loop.NestOp, result: SSAValue, pieces: Expr, pieces_outermost: bool) -> TensorType:
    shape = (*(axis.extent for axis in nest.axes.data), pieces)
    order = [len(shape) - 1, *range(len(shape) - 1)] if pieces_outermost else None
    return TensorType.of(dtype_of(result), shape, dense_strides(shape, order))


def identities(builder: NestBuilder, reduction: loop.ForOp) -> Values:
    """What an iteration yields to leave the results as they are."""
    groups = loop.shared_out(reduction.reductions, list(map(dtype_of, yielded(reduction.block))))
    pairs = (pair for kind, dtypes in groups for pair in zip(kind.identities(dtypes), dtypes, strict=False))
    return [builder.constant(identity, dtype) for identity, dtype in pairs]


def combined(nest: loop.NestOp, parts: Values, pieces: Expr, entry: Entry) -> loop.NestOp:
    """The nest, with its reduction replaced by one over the last dimension of the partial results."""
    combiner = _Combiner.of_nest(nest, entry)
    combiner.parts, combiner.pieces = parts, pieces
    return combiner.rebuild(nest)


class _Combiner(Copier):
    parts: Values
    pieces: Expr

    def copy_loop(self, op: loop.ForOp) -> Values:
        builder = self.builder
        axes = builder.new_axes([self.pieces])
        index, kinds = index_of([*builder.axes, *axes]), [each.merged_by.name for each in op.reductions]
        return builder.loop(axes, kinds, lambda: [builder.load(part, index) for part in self.parts])
