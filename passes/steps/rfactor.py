"""Cut a reduction into pieces that threads or programs can share. Split-k is this step on a contraction.

%s = loop.nest () ...               rfactor i pieces 16      %parts = loop.nest (p < 16) ...
  sum over (i < 1000000)                    =>                 sum over (i < 62500) ... %x[62500*p + i]
    ... %x[i]                                                %s = loop.nest () ...
                                                               sum over (p < 16) ... %parts[p]
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Block, Operation, SSAValue

from toroid.dialects import loop, schedule
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axes, Axis
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import TensorType, dense_strides, dtype_of
from toroid.dialects.index import Expr
from toroid.passes import rewriting
from toroid.passes.analysis.nests import (
    runs_along_memory,
)
from toroid.passes.builder import Values
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import insert_before
from toroid.passes.steps.program import Program
from toroid.passes.steps.tree import Refused


def only_reduction(nest: loop.NestOp) -> loop.Loop | None:
    """The reduction or the contraction that is all of a nest's work, but for what comes before and after it."""
    loops = [op for op in nest.block.ops if isinstance(op, loop.Loop)]
    if len(loops) != 1 or not (reduction := loops[0]).axes.data or not reduction.results:
        return None
    if nest.is_scheduled or nest.updates() or (isinstance(reduction, loop.ForOp) and reduction.scans()):
        return None
    stores = [op for op in nest.walk() if isinstance(op, loop.StoreOp)]
    after = all(store.parent is nest.block and reduction.is_before_in_block(store) for store in stores)
    return reduction if after else None


def check(nest: loop.NestOp, step: schedule.RfactorOp, program: Program) -> tuple[loop.Loop, Axis]:
    if (reduction := only_reduction(nest)) is None:
        raise Refused("the nest must be one reduction, with no scan, and store only after it")
    axes = {axis.name: axis for axis in reduction.axes.data}
    if step.axis.data not in axes:
        raise Refused(f"the reduction has no axis {step.axis.data}; its axes are {', '.join(axes)}")
    return reduction, axes[step.axis.data]


def rewrite(
    nest: loop.NestOp, step: schedule.RfactorOp, found: tuple[loop.Loop, Axis], program: Program
) -> loop.NestOp:
    (reduction, cut), pieces, granule = found, Expr.of(step.pieces.data), step.granule.data
    length = cut.extent.ceildiv(pieces * granule) * granule
    # If the pieces go outermost, each one's results are a stretch of memory.
    outermost = isinstance(reduction, loop.ContractOp) or not runs_along_memory(reduction, program.entry)
    types = [parts_type(nest, result, pieces, outermost) for result in reduction.results]
    builder = NestBuilder(program.entry.sizes, types, [*(axis.extent for axis in nest.axes.data), pieces])
    copier = Copier(builder)
    copier.rename(nest.axes.data, builder.axes[:-1])
    copier.copy_ops(op for op in nest.block.ops if op.is_before_in_block(reduction))
    axes = copier.fresh_axes([Axis(axis.name, length) if axis == cut else axis for axis in reduction.axes.data])
    start = length * builder.axes[-1].name
    position = copier.names[cut.name] = start + copier.names[cut.name]
    parts = _reduced_piece(reduction, copier, axes, start, cut.extent - 1 - position)
    for part, output in zip(parts, builder.outputs, strict=True):
        builder.store(part, output, index_of(builder.axes))
    first = builder.finish()
    if outermost:
        first.axes = Axes((builder.axes[-1], *builder.axes[:-1]))
    insert_before(nest, first)
    rewriting.replace(nest, last := combined(nest, first.results, pieces, program.entry))
    return last


def _reduced_piece(reduction: loop.Loop, copier: Copier, axes: Sequence[Axis], start: Expr, is_term: Expr) -> Values:
    builder = copier.builder
    if isinstance(reduction, loop.ContractOp):

        def operand(block: Block) -> Values:
            zero = dtype_of(yielded(block)[0])
            return builder.branch([is_term], partial(copier.copy_block, block), lambda: [builder.constant(0, zero)])

        rows, columns = (copier.mapped(map(Expr.of, side.data)) for side in (reduction.rows, reduction.columns))
        lhs, rhs = (partial(operand, region.block) for region in reduction.regions)
        return [builder.contract(axes, rows, columns, lhs, rhs, dtype_of(reduction.result))]
    assert isinstance(reduction, loop.ForOp)
    terms, nothing = partial(copier.copy_block, reduction.block), partial(identities, builder, reduction)
    totals = builder.loop(axes, reduction.kinds.data, lambda: builder.branch([is_term], terms, nothing))
    parts: list[SSAValue] = []
    states = loop.shared_out([kind.merged_by for kind in reduction.reductions], totals)
    for kind, (_, state) in zip(reduction.reductions, states, strict=True):
        parts += [state[0], builder.apply("add", [state[1], builder.value(start)])] if kind.locates else state
    return parts


def parts_type(nest: loop.NestOp, result: SSAValue, pieces: Expr, pieces_outermost: bool) -> TensorType:
    shape = (*(axis.extent for axis in nest.axes.data), pieces)
    order = [len(shape) - 1, *range(len(shape) - 1)] if pieces_outermost else None
    return TensorType.of(dtype_of(result), shape, dense_strides(shape, order))


def identities(builder: NestBuilder, reduction: loop.ForOp) -> Values:
    dtypes = list(map(dtype_of, yielded(reduction.block)))
    return list(map(builder.constant, loop.neutral_terms(reduction.reductions, dtypes), dtypes))


def combined(nest: loop.NestOp, parts: Values, pieces: Expr, entry: Entry) -> loop.NestOp:
    """The nest, with its reduction replaced by one over the last dimension of the partial results."""
    combiner = _Combiner.of_nest(nest, entry)
    combiner.parts, combiner.pieces = parts, pieces
    return combiner.rebuild(nest)


class _Combiner(Copier):
    parts: Values
    pieces: Expr

    def copy_op(self, op: Operation) -> Values:
        if not isinstance(op, loop.Loop) or not isinstance(op.parent_op(), loop.NestOp):
            return super().copy_op(op)
        builder = self.builder
        axes = builder.new_axes([self.pieces])
        kinds = [each.merged_by.name for each in op.reductions] if isinstance(op, loop.ForOp) else ["add"]
        index = index_of([*builder.axes, *axes])
        return builder.loop(axes, kinds, lambda: [builder.load(part, index) for part in self.parts])
