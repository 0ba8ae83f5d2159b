"""Take a product, those that its left operand comes from, and all that works on rows between them, a strip at a time.

                                             chain rows 64      %y = loop.nest (b < 8, p < 16) ...
    %s = loop.nest (b, i, j) ... %q by %k                         %s, %w = loop.local : f32[64, 1024]
    %w = loop.nest (b, i) ... softmax of %s        =>             loop.for (i < 64, j) ... %q[b, 64*p + i, d] by %k
    %y = loop.nest (b, i, d) ... %w by %v                         loop.for (i < 64) ... softmax of %s
                                                                  loop.for (i < 64, d) ... %w by %v

This is fusion's own rule, that nests share the axes along which one feeds the next, with a strip in place of a single
row. A short last strip repeats its last row, and does not store the repeats. A product whose columns are the strip's
rows, as in attention's gradients, is transposed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Operation, OpResult, SSAValue

from toroid.dialects import loop, schedule
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import fused_location
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.types import Layout, dtype_of, layout_of
from toroid.dialects.index import Expr, Ranges, minimum, simplify
from toroid.passes.analysis.contractions import Product
from toroid.passes.analysis.nests import (
    accesses,
    loads_by_tensor,
)
from toroid.passes.analysis.timeline import Timeline
from toroid.passes.builder import Values
from toroid.passes.loop.builder import Index, NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.loop.fusion_legality import (
    determines,
    writer_positions,
)
from toroid.passes.rewriting import erase, insert_before, is_used
from toroid.passes.steps import pack
from toroid.passes.steps.program import Program
from toroid.passes.steps.tree import Refused

_ROW = "$row"
_MOST_BETWEEN = 6


def check(nest: loop.NestOp, step: schedule.ChainOp, program: Program) -> Chain:
    if (last := Product.of(nest)) is None:
        raise Refused("the nest is not a product with rows, columns and one summed axis")
    if not (members := members_of(last, program.timeline)):
        raise Refused("its left operand does not come from another product")
    if step.others.data == "wait" and not all(program.timeline.may_sink(each, members) for each in members):
        raise Refused("something else needs what passes between them")
    chain = Chain.of(members, last)
    products = list(filter(None, map(Product.of, members)))
    if step.panels.data and len(step.panels.data) != len(products):
        raise Refused(f"expected {len(products)} widths of panels, one for each product")
    for each, columns in zip(products, step.panels.data, strict=False):
        if columns and each.owner in chain.transposed:
            raise Refused("a product that is transposed can't be packed")
        if columns:
            pack.check_operand(each)
    return chain


def rewrite(nest: loop.NestOp, step: schedule.ChainOp, chain: Chain, program: Program) -> loop.NestOp:
    for each, columns in zip(filter(None, map(Product.of, chain.members)), step.panels.data, strict=False):
        if columns:
            pack.in_panels(each, columns, program.entry)
    return chain.rewrite(step.rows.data, program.entry, recomputes=step.others.data == "recompute")


def _producers(tensors: Iterable[SSAValue]) -> list[loop.NestOp]:
    owners = (x.owner for x in tensors if isinstance(x.owner, loop.NestOp))
    return [nest for nest in owners if not nest.has_inner_contraction() and not nest.is_scheduled]


def _sources(nest: loop.NestOp, depth: int) -> list[loop.NestOp]:
    """The nearest products that a nest comes from, and those of their size that their epilogues read."""
    if nest.contraction() is None:
        return [found for each in _producers(nest.inputs()) if depth < 3 for found in _sources(each, depth + 1)]
    beside = _producers(op.source for op in nest.block.ops if isinstance(op, loop.LoadOp))
    return [each for each in (nest, *beside) if Product.of(each) and count(each.axes.data) == count(nest.axes.data)]


def members_of(last: Product, timeline: Timeline) -> list[loop.NestOp]:
    """The products that the left operand of this one comes from, the nests between, and this one, in order."""
    assert isinstance(last.owner, loop.NestOp)
    operands = _producers(op.source for op in accesses(last.op.lhs) if isinstance(op, loop.LoadOp))
    follows = dict.fromkeys((found for each in operands for found in _sources(each, 0)), True)

    def reach(nest: loop.NestOp, depth: int) -> bool:
        if nest not in follows and depth < _MOST_BETWEEN and (not depth or nest.contraction() is None):
            earlier = [reach(each, depth + 1) for each in _producers(nest.inputs())]
            follows[nest] = any(earlier)
        return follows.get(nest, False)

    if not follows or not reach(last.owner, 0):
        return []
    return sorted((nest for nest, verdict in follows.items() if verdict), key=timeline.position.__getitem__)


@dataclass
class Chain:
    members: Sequence[loop.NestOp]
    shared: tuple[Axis, ...]
    """The batch axes of the last product, and then its rows."""
    names: Mapping[loop.NestOp, Mapping[str, Expr]]
    """Some axes of each member, in terms of those."""
    free_dims: Mapping[SSAValue, Sequence[int]]
    """For each result that the chain reads itself, the dimensions that one row has."""

    @property
    def transposed(self) -> list[loop.NestOp]:
        """The products whose columns are the chain's rows."""
        products = ((nest, Product.of(nest)) for nest in self.members)
        return [nest for nest, own in products if own is not None and own.n.name in self.names[nest]]

    @staticmethod
    def of(members: Sequence[loop.NestOp], last: Product) -> Chain:
        own = (*last.batch, last.m)
        shared = (*(Axis(f"${at}", axis.extent) for at, axis in enumerate(last.batch)), Axis(_ROW, last.m.extent))
        ranges = Ranges().inside(shared)
        names = {members[-1]: dict(zip((a.name for a in own), index_of(shared), strict=True))}
        reads: dict[SSAValue, list[Index]] = {}
        free_dims: dict[SSAValue, Sequence[int]] = {}

        def placed(access: loop.Access, nest: loop.NestOp) -> Index:
            return [simplify(i.substitute(names[nest]), ranges) for i in access.index.data]

        for nest in reversed(members):
            stores = [nest.store_of(result.index) for result in nest.results]
            if None in stores or any(isinstance(op, loop.SortOp) for op in nest.walk()):
                raise Refused("a scatter or a sort stands between them")
            for result, store in zip(nest.results, filter(None, stores), strict=True):
                if nest not in names and result in reads:
                    found = writer_positions(store, reads[result][0], nest, shared)
                    names.update({} if found is None else {nest: found})
            if nest not in names or not _keeps_rows(nest, names[nest]):
                raise Refused("the rows of one are not the rows of the next")
            for result, store in zip(nest.results, filter(None, stores), strict=True):
                layout, stored = layout_of(result), placed(store, nest)
                inner = (placed(op, nest) for op in accesses(nest) if op.tensor is store.tensor and op is not store)
                if loads := [*reads.get(result, ()), *inner]:
                    outer = layout.names.union(axis.name for axis in shared)
                    dims = [d for d, i in enumerate(stored) if i.names <= outer and all(x[d] == i for x in loads)]
                    if not determines(stored, layout.shape, dims, shared):
                        raise Refused("a row reads what other rows store")
                    free_dims[result] = [d for d in layout.dense_order or range(len(stored)) if d not in dims]
            for tensor, loaded in loads_by_tensor(nest).items():
                reads.setdefault(tensor, []).extend(placed(load, nest) for load in loaded)
        return Chain(members, shared, names, free_dims)

    def rewrite(self, length: int, entry: Entry, *, recomputes: bool) -> loop.NestOp:
        """With `recomputes`, the members before the last stay where they are, for their other readers."""
        *batch, (_, rows) = self.shared
        inside = {op for nest in self.members for op in nest.walk()}
        replaced = self.members[-1:] if recomputes else self.members
        kept = [x for x in results_of(replaced) if any(use.operation not in inside for use in x.uses)]
        extents = [*(axis.extent for axis in batch), rows.ceildiv(length)]
        builder = NestBuilder(entry.sizes, [x.type for x in kept], extents)
        builder.location = self.members[0].location
        outputs: dict[SSAValue, SSAValue] = dict(zip(kept, builder.outputs, strict=True))
        strips = {
            x: (builder.local(Layout.of(layout_of(x).dtype, [length, *(layout_of(x).shape[d] for d in dims)])), dims)
            for x, dims in self.free_dims.items()
        }
        for nest in self.members:
            copier = _StripCopier(builder)
            copier.strips, copier.outputs, copier.rows = strips, outputs, rows
            copier.transposes = nest in self.transposed
            copier.copy_member(nest, self.names[nest], length)
        new = builder.finish()
        insert_before(self.members[-1], new)
        new.location = fused_location(self.members[::-1]) or self.members[-1].location
        for old, result in zip(kept, new.results, strict=True):
            old.replace_all_uses_with(result)
        for nest in reversed(self.members):
            if not any(map(is_used, nest.results)):
                erase(nest)
        return new


def results_of(members: Sequence[loop.NestOp]) -> list[OpResult]:
    return [result for nest in members for result in nest.results]


def _keeps_rows(nest: loop.NestOp, names: Mapping[str, Expr]) -> bool:
    """Whether a product's own rows or its columns, and nothing else, follow the shared ones."""
    if (own := Product.of(nest)) is None:
        return True
    moving = {name for name, position in names.items() if _ROW in position.names}
    return moving in ({own.m.name}, {own.n.name}) and set(names) == moving.union(axis.name for axis in own.batch)


class _StripCopier(Copier):
    strips: Mapping[SSAValue, tuple[SSAValue, Sequence[int]]]
    outputs: Mapping[SSAValue, SSAValue]
    rows: Expr
    transposes: bool

    def copy_member(self, nest: loop.NestOp, names: Mapping[str, Expr], length: int) -> None:
        builder = self.builder
        builder.location = nest.location
        *batch, strip = index_of(builder.axes)
        axes = builder.new_axes([Expr.of(length)])
        self.within = Expr.of(axes[0].name)
        self.row = strip * length + self.within
        shared = {f"${at}": i for at, i in enumerate(batch)}
        shared[_ROW] = self.row if self.rows % length == 0 else minimum(self.row, self.rows - 1)
        self.names.update({name: position.substitute(shared) for name, position in names.items()})
        self.values.update(zip(nest.block.args, nest.results, strict=True))
        rest = self.fresh_axes([axis for axis in nest.axes.data if axis.name not in names])
        builder.loop([*axes, *rest], (), lambda: self.copy_block(nest.block))

    def copy_op(self, op: Operation) -> Values:
        if not (self.transposes and isinstance(op, loop.ContractOp)):
            return super().copy_op(op)
        axes = self.fresh_axes(op.axes.data)
        rows, columns = (self.mapped(map(Expr.of, side.data)) for side in (op.columns, op.rows))
        lhs, rhs = (partial(self.copy_block, region.block) for region in (op.rhs, op.lhs))
        return [self.builder.contract(axes, rows, columns, lhs, rhs, dtype_of(op.result))]

    def load(self, tensor: SSAValue, index: Index) -> SSAValue:
        if self[tensor] not in self.strips:
            return super().load(tensor, index)
        local, dims = self.strips[self[tensor]]
        return self.builder.load(local, [self.within, *(index[dim] for dim in dims)])

    def store(self, value: SSAValue, tensor: SSAValue, index: Index) -> None:
        builder, result = self.builder, self[tensor]

        def keep() -> Values:
            builder.store(value, self.outputs[result], index)
            return ()

        if result in self.strips:
            local, dims = self.strips[result]
            builder.store(value, local, [self.within, *(index[dim] for dim in dims)])
        if result in self.outputs:
            builder.branch([self.rows - 1 - self.row], keep, tuple)
        elif not isinstance(result.owner, loop.NestOp):
            builder.store(value, result, index)
