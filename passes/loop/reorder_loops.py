"""Order the axes of each loop so that the innermost moves least in memory.

    %y = loop.nest (i < 8, j < 4) ...               schedule.nest "y" in "reorder-loops" {
      store exp(%x[j, i]) to %out[i, j]      =>       schedule.reorder [j, i]
                                                    }

A result that nobody outside the program sees is then laid out in the order in which it is written. The loops
inside a scatter keep their order, which says which update comes last.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.types import TensorType, dense_strides, layout_of
from toroid.dialects.graph import layout_is_free
from toroid.passes.analysis.nests import accesses, typical_step
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.scheduler import Scheduler


@dataclass(frozen=True)
class ReorderLoops(ModulePass):
    """Order axes by stride, and lay intermediates out to match."""

    name = "reorder-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        scheduler = Scheduler(ctx, op, self.name)
        scheduler.run(_choose, then=partial(_lay_out, scheduler.entry))


def _has_product(nest: loop.NestOp) -> bool:
    return nest.contraction() is not None or nest.has_inner_contraction()


def _free_results(nest: loop.NestOp) -> list[int]:
    return [result.index for result in nest.results if layout_is_free(result)]


def _choose(draft: Draft) -> None:
    nest, free = draft.op, _free_results(draft.op)
    if _has_product(nest):
        return
    for op in [nest] if nest.updates() else nest.walk():
        if isinstance(op, loop.Loop) and len(op.axes.data) > 1:
            order = _best_order(op, nest, free, draft.program.entry)
            if order != op.axes.data:
                with draft.attempt():
                    draft.reorder(*(axis.name for axis in order))


def _lay_out(entry: Entry, nest: loop.NestOp) -> None:
    if not (_has_product(nest) or nest.is_scheduled or _scans_across_rows(nest, entry)):
        for result in _free_results(nest):
            _lay_out_as_written(nest, result)


def _best_order(op: loop.Loop, nest: loop.NestOp, free: list[int], entry: Entry) -> tuple[Axis, ...]:
    """Each access votes on each pair of axes, with the size of its tensor."""
    axes = op.axes.data
    votes = {(a, b): 0.0 for a in axes for b in axes}
    for access in accesses(op):
        layout = layout_of(access.tensor)
        adaptable = any(access.tensor is nest.block.args[result] for result in free)
        weight = 0.5 if adaptable else entry.estimate(layout.count) * (1.5 if isinstance(access, loop.StoreOp) else 1)
        offset = layout.offset(access.index.data)
        steps = {axis: typical_step(offset, axis.name, entry) for axis in axes}
        for outer, inner in votes:
            if steps[outer] > steps[inner] > 0:
                votes[outer, inner] += weight
    return tuple(sorted(axes, key=lambda a: sum(votes[b, a] > votes[a, b] for b in axes)))


def _scans_across_rows(nest: loop.NestOp, entry: Entry) -> bool:
    """Then a vector holds many scans side by side, and stores them as it loaded them."""
    scans = [op for op in nest.walk() if isinstance(op, loop.ScanOp)]
    loads = [layout_of(op.source).offset(op.index.data) for op in nest.walk() if isinstance(op, loop.LoadOp)]
    return bool(scans) and any(offset.stride(axis.name) == 1 for offset in loads for axis in nest.axes.data)


def _lay_out_as_written(nest: loop.NestOp, result: int) -> None:
    store = nest.store_of(result)
    if store is None:
        return
    depth = {axis.name: at for at, axis in enumerate(loop.axes_around(store))}
    places = [max((depth.get(name, -1) for name in i.names), default=-1) for i in store.index.data]
    # A dimension with no axis keeps its place, so that a contiguous tensor still reads as one.
    moving = iter(sorted((dim for dim, place in enumerate(places) if place >= 0), key=places.__getitem__))
    order = [next(moving) if place >= 0 else dim for dim, place in enumerate(places)]
    layout = layout_of(store.tensor)
    new_type = TensorType.of(layout.dtype, layout.shape, dense_strides(layout.shape, order))
    if new_type != store.tensor.type:
        Rewriter.replace_value_with_new_type(nest.block.args[result], new_type)
        Rewriter.replace_value_with_new_type(nest.results[result], new_type)
