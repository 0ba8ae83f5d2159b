"""Take the column reductions of a tensor in the pass that works on its rows, as in a layer norm's gradient.

    %dx = loop.nest (i < 512) ...                 schedule.nest "dx" in "fuse-columns" {
      ... %g[i, j]                        =>        schedule.compute_with ["db"] rows 32
    %db = loop.nest (j < 768) ...                 }
      the sum over i of %g[i, j]

`Choices.strip_length` says how many rows stay in cache.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import count
from toroid.passes.analysis.nests import (
    loads_by_tensor,
    nests,
    runs_along_memory,
)
from toroid.passes.context import choices_of, remark
from toroid.passes.loop.fusion_cost import bytes_moved, bytes_of
from toroid.passes.steps.compute_with import Column, column_reduction, may_join
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.program import Program
from toroid.passes.steps.scheduler import Scheduler

_PARTNERS_TRIED = 8


@dataclass(frozen=True)
class FuseColumns(ModulePass):
    """Reduce columns in the pass over the rows."""

    name = "fuse-columns"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        scheduler = Scheduler(ctx, op, self.name)
        scheduler.run(partial(_choose, ctx, _groups(scheduler)))


def _groups(program: Program) -> dict[loop.NestOp, list[Column]]:
    """For each nest that works on rows, the column reductions that can join it."""
    entry, groups = program.entry, dict[loop.NestOp, list[Column]]()
    found = ((nest, column_reduction(nest, entry)) for nest in nests(entry))
    columns = {nest: op for nest, op in found if op is not None and not runs_along_memory(op, entry)}
    for column in columns.items():
        for rows in _partners(column[0], entry):
            alike = all(count(each.axes.data) == count(column[1].axes.data) for _, each in groups.get(rows, ()))
            if rows not in columns and alike and may_join(rows, column, program.timeline):
                groups.setdefault(rows, []).append(column)
                break
    return groups


def _choose(ctx: Context, groups: Mapping[loop.NestOp, Sequence[Column]], draft: Draft) -> None:
    rows, program = draft.op, draft.program
    if not (group := [column for column in groups.get(rows, ()) if column[0].parent is not None]):
        return
    total = program.entry.estimate(count(group[0][1].axes.data))
    if not (length := choices_of(ctx, rows).strip_length(total, bytes_moved(rows, program.entry) // total)):
        return
    with draft.attempt():
        draft.compute_with(*(program.name_among(nest, program.neighbours(rows)) for nest, _ in group), rows=length)
        for nest, _ in group:
            remark(ctx, nest, f"fused with {{other}}: its columns are reduced {length} rows at a time", rows)


def _partners(column: loop.NestOp, entry: Entry) -> list[loop.NestOp]:
    """The writers and the other readers of its largest inputs."""
    inputs = sorted(loads_by_tensor(column), key=lambda tensor: -bytes_of(tensor, entry))
    large = [tensor for tensor in inputs if 2 * bytes_of(tensor, entry) >= bytes_of(inputs[0], entry)]
    readers = (entry.block.find_ancestor_op_in_block(use.operation) for tensor in large for use in tensor.uses)
    found = dict.fromkeys([*(tensor.owner for tensor in large), *readers])
    return [op for op in found if isinstance(op, loop.NestOp) and op is not column][:_PARTNERS_TRIED]
