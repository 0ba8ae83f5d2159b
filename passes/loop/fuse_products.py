"""Take two products, and whatever works row by row between them, a strip of rows at a time.

                                                    %y = loop.nest (b < 8, p < 16) ...
    %s = loop.nest (b, i, j) ... %q by %k             %s, %w = loop.local : f32[64, 1024]
    %w = loop.nest (b, i) ... softmax of %s    =>     loop.for (i < 64, j) ... %q[b, 64*p + i, d] by %k
    %y = loop.nest (b, i, d) ... %w by %v             loop.for (i < 64) ... softmax of %s
                                                      loop.for (i < 64, d) ... %w by %v

This is fusion's own rule, that nests share the axes along which one feeds the next, with a strip in place of a single
row. So attention never stores its scores, however they are scaled, capped or masked. A short last strip repeats its
last row, and does not store the repeats.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.entry import Entry
from toroid.dialects.errors import fused_location
from toroid.dialects.fields import Axis
from toroid.dialects.index import Expr, Ranges, minimum, simplify
from toroid.dialects.types import Layout, layout_of
from toroid.passes.builder import Values
from toroid.passes.context import choices_of, remark
from toroid.passes.loop.analysis import accesses, loads_by_tensor, nests
from toroid.passes.loop.builder import Index, NestBuilder, index_of
from toroid.passes.loop.copier import Copier
from toroid.passes.loop.fusion_legality import Refusal, determines, writer_positions
from toroid.passes.loop.pack import pack
from toroid.passes.loop.placement import Timeline
from toroid.passes.loop.products import Product
from toroid.passes.rewriting import erase

_ROW = "$row"
_MOST_BETWEEN = 6


@dataclass(frozen=True)
class FuseProducts(ModulePass):
    """Fuse a product with the next, and with the work on rows between them."""

    name = "fuse-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, choices = Entry(op), choices_of(ctx)
        timeline = Timeline(entry)
        for nest in nests(entry):
            if (last := Product.of(nest)) is None or not (members := _chain(last)):
                continue
            first = Product.of(members[0])
            assert first is not None
            if not (length := choices.product_strip(first.shape(entry), last.shape(entry))):
                continue
            if isinstance(chain := _Chain.of(members, last, timeline), Refusal):
                remark(ctx, nest, f"not fused with the product at {{other}}: {chain.reason}", members[0])
                continue
            remark(ctx, nest, f"fused with the product at {{other}}, {length} rows at a time", members[0])
            for each in (first, last) if entry.estimate(last.m.extent) > length else ():
                if blocking := choices.matmul_blocking(replace(each.shape(entry), batch=1, m=length, alone=True)):
                    pack(each, blocking.tile_columns, entry)
            chain.rewrite(length, timeline)


def _chain(last: Product) -> list[loop.NestOp]:
    """The product that the left operand of this one comes from, the nests between, and this one, in order."""
    assert isinstance(last.owner, loop.NestOp)
    seen: dict[loop.NestOp, list[loop.NestOp]] = {}

    def producers(tensors: Sequence[SSAValue]) -> list[loop.NestOp]:
        return [x.owner for x in tensors if isinstance(x.owner, loop.NestOp) and not x.owner.has_inner_contraction()]

    def find(nest: loop.NestOp, depth: int) -> loop.NestOp | None:
        if nest.contraction() is not None:
            return nest if Product.of(nest) else None
        found = (find(each, depth + 1) for each in producers(nest.inputs()) if depth < 3)
        return next(filter(None, found), None)

    def reach(nest: loop.NestOp, depth: int) -> bool:
        if (
            nest is not first
            and nest not in seen
            and depth < _MOST_BETWEEN
            and (not depth or nest.contraction() is None)
        ):
            seen[nest] = []
            seen[nest] = [each for each in producers(nest.inputs()) if reach(each, depth + 1)]
            members.extend([nest] * bool(seen[nest]))
        return nest is first or bool(seen.get(nest))

    operands = producers([op.source for op in accesses(last.op.lhs) if isinstance(op, loop.LoadOp)])
    if (first := next(filter(None, (find(each, 0) for each in operands)), None)) is None:
        return []
    members = [first]
    return members if reach(last.owner, 0) else []


@dataclass
class _Chain:
    members: Sequence[loop.NestOp]
    shared: tuple[Axis, ...]
    """The batch axes of the last product, and then its rows."""
    names: Mapping[loop.NestOp, Mapping[str, Expr]]
    """Some axes of each member, in terms of those."""
    free_dims: Mapping[SSAValue, Sequence[int]]
    """For each result that the chain reads itself, the dimensions that one row has."""

    @staticmethod
    def of(members: Sequence[loop.NestOp], last: Product, timeline: Timeline) -> _Chain | Refusal:
        own = (*last.batch, last.m)
        shared = (*(Axis(f"${at}", axis.extent) for at, axis in enumerate(last.batch)), Axis(_ROW, last.m.extent))
        ranges, names = (
            Ranges().inside(shared),
            {members[-1]: dict(zip((a.name for a in own), index_of(shared), strict=True))},
        )
        reads: dict[SSAValue, list[Index]] = {}
        free_dims: dict[SSAValue, Sequence[int]] = {}

        def placed(access: loop.Access, nest: loop.NestOp) -> Index:
            return [simplify(i.substitute(names[nest]), ranges) for i in access.index.data]

        for nest in reversed(members):
            stores = [nest.store_of(result.index) for result in nest.results]
            if None in stores or any(isinstance(op, loop.SortOp) for op in nest.walk()):
                return Refusal("a scatter or a sort stands between them")
            if not timeline.may_sink(nest, members):
                return Refusal("something else needs what passes between them")
            for result, store in zip(nest.results, filter(None, stores), strict=True):
                if nest not in names and result in reads:
                    found = writer_positions(store, reads[result][0], nest, shared)
                    names.update({} if found is None else {nest: found})
            if nest not in names or not _keeps_rows(nest, names[nest]):
                return Refusal("the rows of one are not the rows of the next")
            for result, store in zip(nest.results, filter(None, stores), strict=True):
                layout, stored = layout_of(result), placed(store, nest)
                inner = (placed(op, nest) for op in accesses(nest) if op.tensor is store.tensor and op is not store)
                if loads := [*reads.get(result, ()), *inner]:
                    outer = layout.names.union(axis.name for axis in shared)
                    dims = [d for d, i in enumerate(stored) if i.names <= outer and all(x[d] == i for x in loads)]
                    if not determines(stored, layout.shape, dims, shared):
                        return Refusal("a row reads what other rows store")
                    free_dims[result] = [d for d in layout.dense_order or range(len(stored)) if d not in dims]
            for tensor, loaded in loads_by_tensor(nest).items():
                reads.setdefault(tensor, []).extend(placed(load, nest) for load in loaded)
        return _Chain(members, shared, names, free_dims)

    def rewrite(self, length: int, timeline: Timeline) -> None:
        *batch, (_, rows) = self.shared
        inside = {op for nest in self.members for op in nest.walk()}
        kept = [x for x in _results_of(self.members) if any(use.operation not in inside for use in x.uses)]
        extents = [*(axis.extent for axis in batch), rows.ceildiv(length)]
        builder = NestBuilder(timeline.entry.sizes, [x.type for x in kept], extents)
        builder.location = self.members[0].location
        outputs: dict[SSAValue, SSAValue] = dict(zip(kept, builder.outputs, strict=True))
        strips = {
            x: (builder.local(Layout.of(layout_of(x).dtype, [length, *(layout_of(x).shape[d] for d in dims)])), dims)
            for x, dims in self.free_dims.items()
        }
        for nest in self.members:
            copier = _StripCopier(builder)
            copier.strips, copier.outputs, copier.rows = strips, outputs, rows
            copier.copy_member(nest, self.names[nest], length)
        new = builder.finish()
        timeline.insert_before(self.members[-1], new)
        new.location = fused_location(self.members[::-1]) or self.members[-1].location
        for old, result in zip(kept, new.results, strict=True):
            old.replace_all_uses_with(result)
        for nest in reversed(self.members):
            erase(nest)


def _results_of(members: Sequence[loop.NestOp]) -> list[OpResult]:
    return [result for nest in members for result in nest.results]


def _keeps_rows(nest: loop.NestOp, names: Mapping[str, Expr]) -> bool:
    """Whether a product's own rows, and nothing else, follow the shared ones."""
    if (own := Product.of(nest)) is None:
        return True
    moving = {name for name, position in names.items() if _ROW in position.names}
    return moving == {own.m.name} and set(names) == {axis.name for axis in (own.m, *own.batch)}


class _StripCopier(Copier):
    strips: Mapping[SSAValue, tuple[SSAValue, Sequence[int]]]
    outputs: Mapping[SSAValue, SSAValue]
    rows: Expr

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
