"""Merge neighbouring axes that every access walks through as one.

    loop.nest (i < 4, j < 3) ...             loop.nest (i < 12) ...
      loop.load %x[i, j]              =>       loop.load %x[i floordiv 3, i mod 3]

The division is only notation: axes merge only if it cancels in every address.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.index import Expr, Ranges, simplify
from toroid.passes.analysis.nests import delinearised, evaluated_exprs, nests, ranges_of
from toroid.passes.builder import Values
from toroid.passes.loop.builder import NestBuilder
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import replace

Groups = list[list[Axis]]


@dataclass(frozen=True)
class MergeLoops(ModulePass):
    """Merge axes that are contiguous in every access."""

    name = "merge-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        for nest in nests(entry):
            if nest.contraction() is not None or nest.has_inner_contraction():
                continue
            ranges = ranges_of(nest)
            groups = {each: _groups(each, ranges) for each in nest.walk() if isinstance(each, loop.Loop)}
            if any(len(found) < len(each.axes.data) for each, found in groups.items()):
                builder = NestBuilder(entry.sizes, nest.result_types, map(count, groups[nest]))
                merger = _Merger(builder, {}, dict(zip(nest.block.args, builder.outputs, strict=True)))
                merger.groups = groups
                merger.merge(groups[nest], builder.axes)
                replace(nest, merger.rebuild(nest))


def _groups(op: loop.Loop, ranges: Ranges) -> Groups:
    axes = op.axes.data
    if len(axes) < 2 or count(axes) == 0:
        return [[axis] for axis in axes]
    exprs = evaluated_exprs(op, ranges)
    groups = [[axes[0]]]
    for axis in axes[1:]:
        if _walked_as_one([*groups[-1], axis], exprs, ranges):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def _walked_as_one(group: Sequence[Axis], exprs: Iterable[Expr], ranges: Ranges) -> bool:
    merged = Axis(group[0].name, count(group))
    names, inside = _split(group, merged), ranges.inside([merged])

    def divisions(expr: Expr) -> int:
        return sum(not call.names.isdisjoint(names) for call in expr.calls())

    return all(divisions(simplify(expr.substitute(names), inside)) <= divisions(expr) for expr in exprs)


def _split(group: Sequence[Axis], merged: Axis) -> dict[str, Expr]:
    index = delinearised(Expr.of(merged.name), [axis.extent for axis in group])
    return {axis.name: i for axis, i in zip(group, index, strict=True)}


class _Merger(Copier):
    groups: dict[loop.Loop, Groups]

    def merge(self, groups: Groups, axes: Sequence[Axis]) -> None:
        for group, merged in zip(groups, axes, strict=True):
            self.names.update(_split(group, merged))

    def copy_loop(self, op: loop.ForOp) -> Values:
        axes = self.builder.new_axes(map(count, self.groups[op]))
        self.merge(self.groups[op], axes)
        return self.builder.loop(axes, op.kinds.data, lambda: self.copy_block(op.block))
