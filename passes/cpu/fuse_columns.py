"""Take the column reductions of a tensor in the pass that works on its rows, as in a layer norm's gradient.

                                                %dx, %parts = loop.nest (p < 16) ...
    %dx = loop.nest (i < 512) ...                 loop.for (i < 32) ... %g[32*p + i, j]
      ... %g[i, j]                                loop.for (j < 768)
    %db = loop.nest (j < 768) ...       =>          store the sum over i < 32 of %g[32*p + i, j]
      the sum over i of %g[i, j]                %db = loop.nest (j < 768) ...
                                                  the sum over p of %parts[j, p]

A strip of rows is still in cache when its columns are reduced. `Choices.strip_length` says how many rows that is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import fused_location
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.index import Expr
from toroid.passes.analysis.nests import delinearised, loads_by_tensor, names_used, nests, runs_along_memory
from toroid.passes.analysis.timeline import Timeline
from toroid.passes.builder import Values
from toroid.passes.context import choices_of, remark
from toroid.passes.loop.builder import NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.loop.fusion_cost import bytes_moved, bytes_of
from toroid.passes.loop.fusion_legality import Match, common_reads, dependences, same_iteration
from toroid.passes.loop.fusion_rewrite import tidy
from toroid.passes.loop.split_reductions import combined, identities, only_reduction, parts_type
from toroid.passes.rewriting import erase, insert_before, replace_results

_PARTNERS_TRIED = 8

Column = tuple[loop.NestOp, loop.ForOp]
"""A nest, and the reduction down the rows that is all its work."""


@dataclass(frozen=True)
class FuseColumns(ModulePass):
    """Reduce columns in the pass over the rows."""

    name = "fuse-columns"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        timeline = Timeline(entry)
        columns = {nest: found for nest in nests(entry) if (found := _column_reduction(nest, entry)) is not None}
        groups: dict[loop.NestOp, list[Column]] = {}
        for column in columns.items():
            for rows in _partners(column[0], entry):
                alike = all(count(each.axes.data) == count(column[1].axes.data) for _, each in groups.get(rows, ()))
                if rows not in columns and alike and _may_join(rows, column, timeline):
                    groups.setdefault(rows, []).append(column)
                    break
        for rows, group in groups.items():
            total = entry.estimate(count(group[0][1].axes.data))
            if length := choices_of(ctx, op).strip_length(total, bytes_moved(rows, entry) // total):
                for nest, _ in group:
                    remark(ctx, nest, f"fused with {{other}}: its columns are reduced {length} rows at a time", rows)
                _rewrite(rows, group, length, entry)


def _column_reduction(nest: loop.NestOp, entry: Entry) -> loop.ForOp | None:
    op = only_reduction(nest)
    if op is None or op.is_ordered or not nest.axes.data or not names_used(nest).isdisjoint(entry.binders):
        return None
    return None if runs_along_memory(op, entry) else op


def _partners(column: loop.NestOp, entry: Entry) -> list[loop.NestOp]:
    """The writers and the other readers of its largest inputs."""
    inputs = sorted(loads_by_tensor(column), key=lambda tensor: -bytes_of(tensor, entry))
    large = [tensor for tensor in inputs if 2 * bytes_of(tensor, entry) >= bytes_of(inputs[0], entry)]
    readers = (entry.block.find_ancestor_op_in_block(use.operation) for tensor in large for use in tensor.uses)
    found = dict.fromkeys([*(tensor.owner for tensor in large), *readers])
    return [op for op in found if isinstance(op, loop.NestOp) and op is not column][:_PARTNERS_TRIED]


def _row_axes(nest: loop.NestOp, total: Expr) -> Sequence[Axis]:
    prefixes = (nest.axes.data[: kept + 1] for kept in range(len(nest.axes.data)))
    return next((axes for axes in prefixes if count(axes) == total), ())


def _at_row(axes: Sequence[Axis], row: Expr) -> dict[str, Expr]:
    return dict(zip((axis.name for axis in axes), delinearised(row, [axis.extent for axis in axes]), strict=True))


def _may_join(rows: loop.NestOp, column: Column, timeline: Timeline) -> bool:
    """Whether the column nest can run where the row nest stands, and reads each row in step with it."""
    nest, reduction = column
    total, edges = count(reduction.axes.data), dependences(rows, nest)
    axes = _row_axes(rows, total)
    if edges is None or not axes or rows.updates():
        return False
    if any(isinstance(op, loop.SortOp | loop.ContractOp) for op in rows.walk()) or not timeline.may_stand_after(
        nest, rows
    ):
        return False
    shared = Match(
        (Axis("$row", total),), _at_row(axes, Expr.of("$row")), _at_row(reduction.axes.data, Expr.of("$row"))
    )
    if edges:
        return all(same_iteration(edge, shared) for edge in edges)
    return any(same_iteration(pair, shared) for pair in common_reads(rows, nest))


def _rewrite(rows: loop.NestOp, group: Sequence[Column], length: int, entry: Entry) -> None:
    total = count(group[0][1].axes.data)
    strips, axes = total.ceildiv(length), _row_axes(rows, total)
    types = [parts_type(nest, result, strips, True) for nest, reduction in group for result in reduction.results]
    builder = NestBuilder(entry.sizes, [*rows.result_types, *types], [strips])
    tensors: dict[SSAValue, SSAValue] = dict(zip([*rows.block.args], builder.outputs, strict=False))
    tensors.update(zip(rows.results, builder.outputs, strict=False))
    strip, outputs = Expr.of(builder.axes[0].name), iter(builder.outputs[len(rows.results) :])

    def copy_row(row: Expr) -> Values:
        return Copier(builder, _at_row(axes, row), tensors).copy_rest(rows)

    def reduce_columns(nest: loop.NestOp, reduction: loop.ForOp) -> None:
        copier = Copier(builder, {}, tensors)
        across, parts = copier.fresh_axes(nest.axes.data), [next(outputs) for _ in reduction.results]

        def terms(row: Expr) -> Values:
            copier.names.update(_at_row(reduction.axes.data, row))
            return copier.copy_block(reduction.block)

        def body() -> Values:
            copier.copy_ops(op for op in nest.block.ops if op.is_before_in_block(reduction))
            nothing = partial(identities, builder, reduction)
            totals = builder.strip(strip * length, length, total, terms, reduction.kinds.data, nothing)
            for value, part in zip(totals, parts, strict=True):
                builder.store(value, part, [*index_of(across), strip])
            return ()

        builder.loop(across, (), body)

    builder.location = rows.location
    builder.strip(strip * length, length, total, copy_row)
    for column in group:
        reduce_columns(*column)
    insert_before(rows, new := builder.finish())
    new.location = fused_location([rows, *(nest for nest, _ in group)]) or rows.location
    results = iter(new.results[len(rows.results) :])
    for nest, reduction in group:
        insert_before(rows, last := combined(nest, [next(results) for _ in reduction.results], strips, entry))
        last.location = nest.location
        replace_results(nest, last.results)
    for old, result in zip(rows.results, new.results, strict=False):
        old.replace_all_uses_with(result)
    erase(rows)
    tidy(new, entry)
