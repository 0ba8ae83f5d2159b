"""Build a fused nest, and tidy it once nothing more will join it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.op import yielded
from toroid.dialects.core.target import target_of
from toroid.dialects.core.types import Layout, layout_of
from toroid.dialects.index import Expr
from toroid.passes.analysis.nests import accesses, has_inner_loops
from toroid.passes.builder import Values
from toroid.passes.loop.builder import Index, NestBuilder
from toroid.passes.loop.copier import Copier
from toroid.passes.loop.fusion_legality import Match
from toroid.passes.rewriting import erase, insert_before, is_used


def fused(first: loop.NestOp, second: loop.NestOp, match: Match, entry: Entry) -> loop.NestOp:
    """A nest with the results of `first`, then those of `second`."""
    types = [*first.result_types, *second.result_types]
    builder = NestBuilder(entry.sizes, types, (axis.extent for axis in match.axes))
    shared = {old.name: Expr.of(new.name) for old, new in zip(match.axes, builder.axes, strict=True)}
    tensors: dict[SSAValue, SSAValue] = dict(zip([*first.block.args, *second.block.args], builder.outputs, strict=True))
    tensors.update(zip(first.results, builder.outputs, strict=False))

    def copy(nest: loop.NestOp, names: Mapping[str, Expr]) -> None:
        copier = Copier(builder, {name: index.substitute(shared) for name, index in names.items()}, tensors)
        builder.location = nest.location
        copier.copy_rest(nest)

    copy(first, match.first)
    copy(second, match.second)
    return builder.finish()


def tidy(nest: loop.NestOp, entry: Entry) -> loop.NestOp:
    """Join inner loops, and stop storing to memory what only this nest reads. Returns the nest as it then is."""
    if followers := _joinable_loops(nest):
        joiner = _Joiner.of_nest(nest, entry)
        joiner.followers = followers
        nest = _swap(nest, joiner.rebuild(nest), nest.results)
    kept = [result for result in nest.results if is_used(result)]
    if len(kept) < len(nest.results):
        builder = NestBuilder(entry.sizes, [r.type for r in kept], (axis.extent for axis in nest.axes.data))
        localiser = _Localiser(
            builder, {}, {nest.block.args[r.index]: o for r, o in zip(kept, builder.outputs, strict=True)}
        )
        localiser.rename(nest.axes.data, builder.axes)
        localiser.localise(nest)
        nest = _swap(nest, localiser.rebuild(nest), kept)
    return nest


def _swap(old: loop.NestOp, new: loop.NestOp, kept: Sequence[SSAValue]) -> loop.NestOp:
    insert_before(old, new)
    for result, replacement in zip(kept, new.results, strict=True):
        result.replace_all_uses_with(replacement)
    erase(old)
    return new


def _joinable_loops(nest: loop.NestOp) -> dict[loop.ForOp, loop.ForOp]:
    """Maps a loop to the next one, if both can run as one loop where the next stands.

    The scalar ops between them that need the first are moved after the second.
    """
    followers: dict[loop.ForOp, loop.ForOp] = {}
    group: list[loop.ForOp] = []
    waiting: list[Operation] = []
    for op in list(nest.block.ops):
        if not isinstance(op, loop.ForOp):
            if any(_needs(op, earlier) for earlier in (*group, *waiting)):
                waiting.append(op)
                if isinstance(op, loop.BindIndexOp):  # its name may be needed anywhere below
                    group = []
        elif group and all(_can_join(each, op) for each in group) and not any(_needs(op, each) for each in waiting):
            followers[group[-1]] = op
            group.append(op)
            for each in reversed(waiting):
                each.detach()
                nest.block.insert_op_after(each, op)
        else:
            group, waiting = [op], []
    return followers


def _stores(op: Operation) -> dict[SSAValue, loop.Access]:
    return {access.tensor: access for access in accesses(op) if isinstance(access, loop.StoreOp)}


def _uses_results(op: Operation, earlier: Operation) -> bool:
    return any(operand.owner is earlier for inner in op.walk() for operand in inner.operands)


def _needs(op: Operation, earlier: Operation) -> bool:
    stored = _stores(earlier)
    return _uses_results(op, earlier) or any(operand in stored for inner in op.walk() for operand in inner.operands)


def _can_join(earlier: loop.ForOp, later: loop.ForOp) -> bool:
    first, second = earlier.axes.data, later.axes.data
    if [axis.extent for axis in first] != [axis.extent for axis in second] or _uses_results(later, earlier):
        return False
    contractions = [each for each in (earlier, later) if each.contraction() is not None]
    if len(contractions) > 1 or (contractions and any(each.results or each.scans() for each in (earlier, later))):
        return False  # a contraction needs a plain loop to itself
    reduces = any(each.results or each.scans() for each in (earlier, later))
    if reduces and any(map(has_inner_loops, (earlier, later))) and target_of(earlier).batch_invariant:
        return False  # each reduction needs the lanes for itself
    names, stores = {b.name: Expr.of(a.name) for a, b in zip(first, second, strict=True)}, _stores(earlier)
    return all(
        stores[load.tensor].parent is earlier.block
        and tuple(i.substitute(names) for i in load.index.data) == stores[load.tensor].index.data
        for load in accesses(later)
        if load.tensor in stores
    )


class _Joiner(Copier):
    followers: dict[loop.ForOp, loop.ForOp]

    def copy_loop(self, op: loop.ForOp) -> Values:
        if op in self.followers:
            return ()
        leaders = {later: earlier for earlier, later in self.followers.items()}
        group = [op]
        while group[0] in leaders:
            group.insert(0, leaders[group[0]])
        axes = self.builder.new_axes(axis.extent for axis in op.axes.data)

        def body() -> Values:
            for member in group:
                self.rename(member.axes.data, axes)
                self.copy_ops(member.block.ops)
            return [self[value] for member in group for value in yielded(member.block)]

        results = self.builder.loop(axes, [kind for member in group for kind in member.kinds.data], body)
        self.values.update(zip((result for member in group for result in member.results), results, strict=True))
        return ()


class _Localiser(Copier):
    """Turns unused results into locals, without the dimensions that one iteration holds fixed."""

    def localise(self, nest: loop.NestOp) -> None:
        self.dims: dict[SSAValue, list[int]] = {}
        self.unread: set[SSAValue] = set()
        self.builder.location = nest.location
        for tensor in nest.block.args:
            if tensor in self.values:
                continue
            indices = [use.operation.index.data for use in tensor.uses if isinstance(use.operation, loop.Access)]
            layout = layout_of(tensor)
            if len(indices) < 2:
                self.unread.add(tensor)
                continue
            outer = layout.names.union(nest.defines_inside())
            self.dims[tensor] = [
                dim
                for dim in layout.dense_order or range(len(layout.shape))
                if not (indices[0][dim].names <= outer and all(index[dim] == indices[0][dim] for index in indices))
            ]
            shape = [layout.shape[dim] for dim in self.dims[tensor]]
            self.values[tensor] = self.builder.local(Layout.of(layout.dtype, shape))

    def _local_index(self, tensor: SSAValue, index: Index) -> Index:
        return [index[dim] for dim in self.dims[tensor]] if tensor in self.dims else index

    def load(self, tensor: SSAValue, index: Index) -> SSAValue:
        return super().load(tensor, self._local_index(tensor, index))

    def store(self, value: SSAValue, tensor: SSAValue, index: Index) -> None:
        if tensor not in self.unread:
            super().store(value, tensor, self._local_index(tensor, index))
