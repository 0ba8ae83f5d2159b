"""Give a kernel a second body for the typical values of its small sizes, such as the 3 of a list of points.

A loop that short is worth unrolling, and a stride that short is a shuffle in place of a gather. In a short row, masks
become constants. The first body stays, for all other sizes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice

from xdsl.ir import Attribute, Block, SSAValue
from xdsl.rewriter import Rewriter

from toroid.dialects import kernel, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.types import Layout, TensorType, layout_of
from toroid.dialects.index import ONE, ZERO, Expr, maximum
from toroid.passes.analysis.nests import accesses, has_inner_loops
from toroid.passes.choices import Choices
from toroid.passes.rewriting import substitute_names
from toroid.passes.tiling.bodies import move_body, unused_names


def small_sizes(nest: loop.NestOp, entry: Entry, choices: Choices) -> dict[str, Expr]:
    """The symbols that deserve a version, and their typical values."""
    leaves = [op for op in nest.walk() if isinstance(op, loop.ForOp | loop.NestOp) and not has_inner_loops(op)]
    rows = [(op, axis) for op in leaves for axis in op.axes.data[-1:]]
    unrolled = [axis.extent for op, axis in rows if op is not nest]
    strides = [size for access in accesses(nest) for size in _row_lengths(layout_of(access.tensor))]
    masked = [axis.extent for op, axis in rows if _is_masked_along(op, axis) and not nest.has_inner_contraction()]
    symbols = {name: entry.hints[name] for name in entry.argument_sizes}
    tiny = {size.name for size in (*unrolled, *strides) if size.name in symbols and choices.is_tiny(symbols[size.name])}
    short = {name for size in masked if choices.is_short_row(entry.estimate(size)) for name in size.names}
    return {name: Expr.of(value) for name, value in symbols.items() if name in tiny or name in short}


def _row_lengths(layout: Layout) -> list[Expr]:
    """The size of the contiguous dimension, if it is the stride of another."""
    dimensions = zip(layout.shape, layout.strides, strict=True)
    return [size for size, step in dimensions if step == 1 and size in layout.strides]


def _is_masked_along(op: loop.Loop, axis: Axis) -> bool:
    branches = (inner for inner in op.walk() if isinstance(inner, loop.IfOp))
    return any(axis.name in condition.names for branch in branches for condition in branch.conditions.data)


def specialised(
    nest: loop.NestOp, inputs: Sequence[SSAValue], sizes: Mapping[str, Expr]
) -> tuple[loop.NestOp, Sequence[SSAValue]]:
    """A copy of a nest for these sizes, and stand-ins for its inputs."""

    def fixed(value_type: Attribute) -> Attribute:
        if not isinstance(value_type, TensorType):
            return value_type
        shape, strides = ([e.substitute(sizes) for e in part] for part in (value_type.shape, value_type.layout.strides))
        return TensorType.of(value_type.dtype, shape, strides)

    stand_ins = Block(arg_types=[fixed(x.type) for x in inputs]).args
    copy = nest.clone(dict(zip(inputs, stand_ins, strict=True)))
    substitute_names(copy, sizes)
    for value in [*copy.block.args, *(result for op in copy.walk() for result in op.results)]:
        if fixed(value.type) != value.type:
            Rewriter.replace_value_with_new_type(value, fixed(value.type))
    return copy, stand_ins


def with_version(
    general: kernel.FuncOp, special: kernel.FuncOp, sizes: Mapping[str, Expr], entry: Entry
) -> kernel.FuncOp:
    """One kernel from both. Its grid is that of whichever body runs, after as many ones as that has fewer axes."""
    body, versions = Block(arg_types=general.block.arg_types), (special, general)
    rank = max(len(function.grid.data) for function in versions)
    names = list(islice(unused_names(versions, entry), rank))
    extents = ([ONE] * (rank - len(each.grid.data)) + [axis.extent for axis in each.grid.data] for each in versions)
    is_special = maximum(1 - sum((maximum(size - name, name - size) for name, size in sizes.items()), ZERO), 0)
    grid = tuple(Axis(name, b + is_special * (a - b)) for name, a, b in zip(names, *extents, strict=True))
    sides = [Block(), Block()]
    for function, side in zip(versions, sides, strict=True):
        for old, new in zip(function.block.args, body.args, strict=True):
            old.replace_all_uses_with(new)
            new.name_hint = old.name_hint
        body.add_ops(
            [function.block.detach_op(op) for op in list(function.block.ops) if isinstance(op, kernel.ScratchOp)]
        )
        move_body(function, [*map(Expr.of, names[rank - len(function.grid.data) :])], side)
    body.add_op(kernel.IfOp.of([c for name, size in sizes.items() for c in (size - name, name - size)], *sides))
    return kernel.FuncOp.make([], [], [body], symbol=general.symbol.data, grid=grid, threads=general.threads.data)
