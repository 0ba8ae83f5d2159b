"""Give a kernel a second body for the typical values of its tiny sizes, such as the 3 of a list of points.

A loop that short is worth unrolling, and a stride that short is a shuffle in place of a gather. The first body stays,
for all other sizes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import Attribute, Block, SSAValue
from xdsl.rewriter import Rewriter

from toroid.dialects import kernel, loop
from toroid.dialects.entry import Entry
from toroid.dialects.fields import Axis, count
from toroid.dialects.index import Expr, maximum
from toroid.dialects.types import TensorType
from toroid.passes.choices import Choices
from toroid.passes.kernel.bodies import move_body, unused_name
from toroid.passes.loop.analysis import has_inner_loops
from toroid.passes.rewriting import substitute_names


def tiny_sizes(nest: loop.NestOp, entry: Entry, choices: Choices) -> dict[str, Expr]:
    """The symbols that are the extents of innermost loops, and are typically tiny."""
    leaves = (op for op in nest.block.walk() if isinstance(op, loop.ForOp) and not has_inner_loops(op))
    names = (name for op in leaves for axis in op.axes.data[-1:] if (name := axis.extent.name) is not None)
    return {n: Expr.of(entry.hints[n]) for n in names if n in entry.argument_sizes and choices.is_tiny(entry.hints[n])}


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
    """One kernel from both. Its programs are spread evenly over those of whichever body runs."""
    body, versions = Block(arg_types=general.block.arg_types), (special, general)
    program = Expr.of(unused_name(versions, entry))
    total = maximum(maximum(count(special.grid.data), count(general.grid.data)), 1)
    sides = []
    for function in versions:
        for old, new in zip(function.block.args, body.args, strict=True):
            old.replace_all_uses_with(new)
            new.name_hint = old.name_hint
        body.add_ops(
            [function.block.detach_op(op) for op in list(function.block.ops) if isinstance(op, kernel.ScratchOp)]
        )
        first, after = ((at * count(function.grid.data)) // total for at in (program, program + 1))
        move_body(function, first, inner := Block())
        sides.append(Block([kernel.IfOp.of([after - first - 1], inner, Block())]))
    body.add_op(kernel.IfOp.of([c for name, size in sizes.items() for c in (size - name, name - size)], *sides))
    grid = (Axis(str(program), total),)
    return kernel.FuncOp.make([], [], [body], symbol=general.symbol.data, grid=grid, threads=general.threads.data)
