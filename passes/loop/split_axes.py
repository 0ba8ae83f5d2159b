"""Split an axis where that removes a division or a modulo.

    loop.nest (i < 48) ...                              loop.nest (i < 3, j < 16) ...
      loop.load %x[i mod 16, i floordiv 16]      =>       loop.load %x[j, i]

It is the inverse of `merge-loops`, which joins again what turns out to be contiguous.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import Op
from toroid.dialects.core.types import dense_strides
from toroid.dialects.index import Expr, Ranges, simplify
from toroid.passes.analysis.nests import evaluated_exprs, nests, ranges_of
from toroid.passes.builder import Values
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of
from toroid.passes.loop.builder import NestBuilder
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import replace

Extents = dict[Axis, tuple[Expr, ...]]
"""The extents of the parts of each axis, outermost first."""

_MOST_ROUNDS = 3


@dataclass(frozen=True)
class SplitAxes(ModulePass):
    """Split axes to remove divisions."""

    name = "split-axes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, choices = Entry(op), choices_of(ctx, op)
        for nest in nests(entry):
            for _ in range(_MOST_ROUNDS if nest.contraction() is None and not nest.has_inner_contraction() else 0):
                if not (parts := _plan(nest, entry, choices)):
                    break
                replace(nest, split := with_axes_split(nest, parts, entry))
                nest = split


def _plan(nest: loop.NestOp, entry: Entry, choices: Choices) -> Extents:
    if not any(any(e.calls()) for op in nest.walk() if isinstance(op, Op) for e in op.exprs()):
        return {}
    ranges, parts = ranges_of(nest), Extents()
    exprs = evaluated_exprs(nest, ranges)
    for op in nest.walk():
        if not isinstance(op, loop.Loop) or (isinstance(op, loop.ForOp) and op.is_ordered):
            continue
        for axis in op.axes.data:
            for outer, inner in splits_that_help(axis, exprs, ranges):
                if choices.splits_axis(entry.estimate(inner), innermost=axis == op.axes.data[-1]):
                    parts[axis] = outer, inner
                    break
    return parts


def splits_that_help(axis: Axis, exprs: Sequence[Expr], ranges: Ranges) -> Iterator[tuple[Expr, Expr]]:
    """The outer and inner extents of each split after which fewer divisions mention the axis."""
    calls = [call for expr in exprs for call in expr.calls() if call.divides and axis.name in call.names]
    steps = ((call.right, call.left.stride(axis.name)) for call in calls)
    for inner in dict.fromkeys(divisor.divided_exactly(step) for divisor, step in steps if step is not None):
        outer = None if inner is None or not ranges.proves(inner) else axis.extent.divided_exactly(inner)
        if inner is None or outer is None or {inner, outer} & {Expr.of(0), Expr.of(1)} or not ranges.proves(outer):
            continue
        inside = ranges.inside([("$outer", outer), ("$inner", inner)])
        after = (simplify(expr.substitute({axis.name: inner * "$outer" + "$inner"}), inside) for expr in exprs)
        if sum(c.divides and not c.names.isdisjoint(("$outer", "$inner")) for e in after for c in e.calls()) < len(
            calls
        ):
            yield outer, inner


def with_axes_split(nest: loop.NestOp, parts: Extents, entry: Entry) -> loop.NestOp:
    builder = NestBuilder(entry.sizes, nest.result_types, _extents(nest.axes.data, parts))
    splitter = _Splitter(builder, {}, dict(zip(nest.block.args, builder.outputs, strict=True)))
    splitter.parts = parts
    splitter.split(nest.axes.data, builder.axes)
    return splitter.rebuild(nest)


def _extents(axes: Sequence[Axis], parts: Extents) -> list[Expr]:
    return [extent for axis in axes for extent in parts.get(axis, (axis.extent,))]


class _Splitter(Copier):
    parts: Extents

    def split(self, old: Sequence[Axis], new: Sequence[Axis]) -> None:
        rest = iter(new)
        for axis in old:
            places = dense_strides(self.parts.get(axis, (axis.extent,)))
            self.names[axis.name] = sum((place * next(rest).name for place in places), Expr.of(0))

    def copy_loop(self, op: loop.ForOp) -> Values:
        axes = self.builder.new_axes(_extents(op.axes.data, self.parts))
        self.split(op.axes.data, axes)
        return self.builder.loop(axes, op.kinds.data, lambda: self.copy_block(op.block))
