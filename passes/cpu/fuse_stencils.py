"""Compute the input of a stencil one strip at a time, with its halo, in place of storing it whole.

                                                   %y = loop.nest (p < 31) ...
    %a = loop.nest (i < 994) ... f(%x[i])            %a = loop.local : f32[34]
    %y = loop.nest (i < 992) ...            =>       loop.for (i < 34) store f(%x[32*p + i]) to %a[i]
      %a[i] + %a[i + 2]                              loop.for (i < 32) ... %a[i] + %a[i + 2]

The halo is computed twice, and `Choices.computes_per_strip` weighs that. A chain of stencils fuses from its end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import fused_location
from toroid.dialects.core.fields import count
from toroid.dialects.core.types import Layout, layout_of
from toroid.dialects.index import ZERO, Expr, product
from toroid.passes.analysis.nests import loads_by_tensor, nests, ranges_of
from toroid.passes.builder import Values
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of, remark
from toroid.passes.loop.builder import Index, NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.loop.fusion_cost import bytes_of, is_read_only_by
from toroid.passes.rewriting import erase, replace

Region = dict[int, tuple[Expr, Expr]]
"""For each dimension, outermost first, where one iteration starts to read and how far it reads."""


@dataclass(frozen=True)
class FuseStencils(ModulePass):
    """Compute the producers of stencils strip by strip."""

    name = "fuse-stencils"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        for nest in reversed(nests(entry)):
            in_strips = False
            while nest.parent is not None and (new := _fuse_a_producer(ctx, nest, entry, in_strips)) is not None:
                nest, in_strips = new, True


def _fuse_a_producer(ctx: Context, consumer: loop.NestOp, entry: Entry, in_strips: bool) -> loop.NestOp | None:
    choices = choices_of(ctx, consumer)
    for tensor, loads in loads_by_tensor(consumer).items():
        size = bytes_of(tensor, entry)
        if not isinstance(producer := tensor.owner, loop.NestOp) or not choices.computes_per_strip(size, 1):
            continue
        ops = [*consumer.walk(), *producer.walk()]
        if len(ops) > choices.largest_fusion(on_gpu=False) * 2 or any(isinstance(op, _WHOLE) for op in ops):
            continue
        if (dims := _dimension_order(producer)) is None or not is_read_only_by(tensor, consumer):
            continue
        if (cut := consumer if in_strips else _in_strips(consumer, size, entry, choices)) is None:
            continue
        region = _region(cut, loads_by_tensor(cut)[tensor], dims, entry)
        computed = count(cut.axes.data) * product(length for _, length in region.values())
        evaluations = entry.estimate(computed) / entry.estimate(layout_of(tensor).count)
        new = _computed_inside(producer, cut, region, entry) if choices.computes_per_strip(size, evaluations) else None
        if cut is not consumer:
            cut.erase()
        outcome = "not fused with {other}: by strips it would be" if new is None else "fused with {other} by strips,"
        remark(ctx, loads[0], f"{outcome} computed {evaluations:.2f} times over", producer)
        if new is not None:
            location = fused_location([consumer, producer]) or consumer.location
            replace(consumer, new)
            new.location = location
            erase(producer)
            return new
    return None


_WHOLE = loop.ContractOp | loop.UpdateOp | loop.SortOp


def _dimension_order(producer: loop.NestOp) -> list[int] | None:
    """The dimension that each axis walks, if the nest is a plain formula for the elements of one tensor."""
    store = producer.store_of(0) if len(producer.results) == 1 else None
    if store is None or store.parent is not producer.block or not store.destination.has_one_use():
        return None
    shape = layout_of(store.destination).shape
    dims = {(i.name, shape[dim]): dim for dim, i in enumerate(store.index.data) if i != 0}
    return [dims[axis] for axis in producer.axes.data] if set(dims) == set(producer.axes.data) else None


def _in_strips(nest: loop.NestOp, needed_bytes: int, entry: Entry, choices: Choices) -> loop.NestOp | None:
    """A copy of the nest that takes strips of its outermost axis for which those fit in cache."""
    axes = nest.axes.data
    for at, axis in enumerate(axes):
        rows = entry.estimate(count(axes[: at + 1]))
        if 0 < (length := choices.strip_length(rows, 3 * needed_bytes // rows)) < entry.estimate(axis.extent):
            break
    else:
        return None
    builder = NestBuilder(entry.sizes, nest.result_types, [*(a.extent for a in axes[:at]), axis.extent.ceildiv(length)])
    builder.location = nest.location
    copier = Copier(builder, {}, dict(zip(nest.block.args, builder.outputs, strict=True)))
    copier.rename(axes[:at], builder.axes[:-1])

    def copy_row(row: Expr) -> Values:
        copier.names[axis.name] = row
        return copier.copy_rest(nest)

    builder.strip(Expr.of(builder.axes[-1].name) * length, length, axis.extent, copy_row)
    return builder.finish()


def _region(nest: loop.NestOp, loads: Sequence[loop.LoadOp], dims: Sequence[int], entry: Entry) -> Region:
    ranges, outer = ranges_of(nest), {*entry.sizes, *nest.defines_inside()}
    region: Region = {}
    for dim in dims:
        index = [load.index.data[dim] for load in loads]
        start = Expr.from_terms(t for t in index[0].terms if t[0] and Expr.from_terms([t]).names <= outer)
        lows, highs = zip(*(ranges.interval(i - start) for i in index), strict=True)
        size = layout_of(loads[0].source).shape[dim]
        if start.names.isdisjoint(nest.defines_inside()) or not max(highs) - min(lows) + 1 < entry.estimate(size):
            region[dim] = ZERO, size
        else:
            region[dim] = start + int(min(lows)), Expr.of(int(max(highs) - min(lows)) + 1)
    return region


def _computed_inside(producer: loop.NestOp, consumer: loop.NestOp, region: Region, entry: Entry) -> loop.NestOp:
    reader = _Reader.of_nest(consumer, entry)
    builder, layout = reader.builder, layout_of(producer.results[0])
    builder.location = producer.location
    reader.starts = {dim: start.substitute(reader.names) for dim, (start, _) in region.items()}
    reader.tensor = producer.results[0]
    reader.local = builder.local(Layout.of(layout.dtype, [length for _, length in region.values()]))
    axes = builder.new_axes(length for _, length in region.values())
    positions = [start + i for start, i in zip(reader.starts.values(), index_of(axes), strict=True)]
    writer = Copier(builder, dict(zip(producer.defines_inside(), positions, strict=True)))
    store = producer.store_of(0)
    assert store is not None
    partial = max((at + 1 for at, start in enumerate(reader.starts.values()) if start != 0), default=0)
    inside = [c for i, dim in zip(positions[:partial], region, strict=False) for c in (i, layout.shape[dim] - 1 - i)]

    def element() -> Values:
        writer.copy_ops(op for op in producer.block.ops if op is not store)
        builder.store(writer[store.value], reader.local, index_of(axes))
        return ()

    builder.each(axes[:partial], lambda: builder.branch(inside, lambda: builder.each(axes[partial:], element), tuple))
    return reader.rebuild(consumer)


class _Reader(Copier):
    tensor: SSAValue
    local: SSAValue
    starts: dict[int, Expr]

    def load(self, tensor: SSAValue, index: Index) -> SSAValue:
        if tensor is not self.tensor:
            return super().load(tensor, index)
        return self.builder.load(self.local, [index[dim] - start for dim, start in self.starts.items()])
