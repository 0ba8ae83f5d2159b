"""Turn a write to a part of an argument, such as a key-value cache, into scatters, which leave the rest alone.

    %layer = graph.slice %cache start [1, 0] ...
    %new = graph.scatter %layer, %key, %at dims [0, -1]      =>      %y = graph.scatter %cache, %key, %one, %at
    %y = graph.concat %before, %new, %after dim 0                           dims [-1, -1]

PyTorch traces a write through a view as a new value for the whole tensor, which would be computed and copied back.
`Choices.writes_in_place` says how small the part must be.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import graph
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import Shape, layout_of
from toroid.dialects.graph import shape_of
from toroid.dialects.graph.builder import GraphBuilder, replaced
from toroid.dialects.index import ZERO, Expr
from toroid.passes.context import choices_of, remark
from toroid.passes.dce import erase_unused_tensors
from toroid.passes.rewriting import replace_results


@dataclass(frozen=True)
class WriteInPlace(ModulePass):
    """Turn writes to parts of an argument into scatters."""

    name = "write-in-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        for result, argument in entry.overwrites.items():
            for value in _patched_values(entry.returns.operands[result], entry.block.args[argument]):
                patch = _Patch.of(value)  # now, since its base may have been replaced
                assert patch is not None
                writes = patch.writes()
                written = sum(entry.estimate(layout_of(write.updates).count) for write in writes)
                if writes and choices_of(ctx, op).writes_in_place(written, entry.estimate(layout_of(value).count)):
                    remark(ctx, patch.op, f"only {written} elements are written")
                    _scatter(patch, writes, entry)
        erase_unused_tensors(entry.block)


class _Position(NamedTuple):
    """Where the updates go along one dimension of a tensor."""

    source: int | SSAValue | None
    """A dimension of the updates, a tensor of indices, or None for one place."""
    start: Expr = ZERO


@dataclass(frozen=True)
class _Write:
    updates: SSAValue
    positions: tuple[_Position, ...]
    kind: str = "set"


@dataclass(frozen=True)
class _Patch:
    """A concatenation that gives `base` with `part` in place of a slice."""

    op: graph.ConcatOp
    base: SSAValue
    part: SSAValue
    dim: int
    start: Expr

    @staticmethod
    def of(value: SSAValue) -> _Patch | None:
        op = value.owner
        if not isinstance(op, graph.ConcatOp) or len(op.operands) != 3:
            return None
        (before, part, after), dim = op.operands, op.dim.data
        if not isinstance(before.owner, graph.SliceOp) or shape_of(base := before.owner.input) != shape_of(value):
            return None
        start = shape_of(before)[dim]
        fits = _is_slice(before, base, dim, ZERO) and _is_slice(after, base, dim, start + shape_of(part)[dim])
        return _Patch(op, base, part, dim, start) if fits else None

    def writes(self) -> list[_Write]:
        """Those that make the part from the slice that it replaces, or else one of the whole part."""
        shape = shape_of(self.part)
        inner = self._writes_to_slice(self.part)
        is_indexed = any(isinstance(write.positions[self.dim].source, SSAValue) for write in inner or ())
        # An index is checked against the slice, so it can't be moved to a longer dimension.
        if inner is None or (is_indexed and shape != shape_of(self.base)):
            inner = [_Write(self.part, tuple(map(_Position, range(len(shape)))))]
        return list(map(self._shifted, inner))

    def _shifted(self, write: _Write) -> _Write:
        positions = list(write.positions)
        source, start = positions[self.dim]
        positions[self.dim] = _Position(source, start + self.start)
        return replace(write, positions=tuple(positions))

    def _writes_to_slice(self, value: SSAValue) -> list[_Write] | None:
        """In the value's own dimensions. None unless it is the replaced slice, changed only by writes."""
        op = value.owner
        if self._is_replaced_slice(value):
            return []
        if isinstance(op, graph.ReshapeOp) and _long(shape_of(op.input)) == _long(shape_of(value)):
            earlier = self._writes_to_slice(op.input)
            return None if earlier is None else _reshaped(earlier, shape_of(op.input), shape_of(value))
        if isinstance(op, graph.ScatterOp):
            indices = iter(op.indices)
            positions = tuple(_Position(next(indices) if dim == -1 else dim) for dim in op.dims.data)
            base, own = op.base, [_Write(op.updates, positions, op.kind.data)]
        elif (patch := _Patch.of(value)) is not None:
            base, own = patch.base, patch.writes()
        else:
            return None
        earlier = self._writes_to_slice(base)
        return None if earlier is None else earlier + own

    def _is_replaced_slice(self, value: SSAValue) -> bool:
        return shape_of(value) == shape_of(self.part) and (
            value is self.base or _is_slice(value, self.base, self.dim, self.start)
        )


def _is_slice(value: SSAValue, base: SSAValue, dim: int, start: Expr) -> bool:
    op, rank = value.owner, len(shape_of(base))
    if not isinstance(op, graph.SliceOp) or op.input is not base or any(step != 1 for step in op.step.data):
        return False
    return op.start.data == replaced([ZERO] * rank, dim, start)


def _long(shape: Shape) -> list[Expr]:
    return [size for size in shape if size != 1]


def _reshaped(writes: list[_Write], old: Shape, new: Shape) -> list[_Write] | None:
    """For shapes that differ only in dimensions of size one. None if the check of an index would be lost."""
    moved = []
    for write in writes:
        pairs = list(zip(write.positions, old, strict=True))
        if any(size == 1 and isinstance(position.source, SSAValue) for position, size in pairs):
            return None
        kept = (position for position, size in pairs if size != 1)
        moved.append(replace(write, positions=tuple(_Position(None) if size == 1 else next(kept) for size in new)))
    return moved


def _patched_values(result: SSAValue, argument: SSAValue) -> list[SSAValue]:
    """The patches that lead from an argument to its new value, earliest first, if nothing but writes do."""
    found, value = [], result
    while value is not argument:
        if (patch := _Patch.of(value)) is not None:
            found.append(value)
            value = patch.base
        elif isinstance(value.owner, graph.ScatterOp | graph.CopyOp):
            value = value.owner.operands[0]
        else:
            return []
    return found[::-1]


def _scatter(patch: _Patch, writes: list[_Write], entry: Entry) -> None:
    builder, value = GraphBuilder.before(patch.op, entry), patch.base
    for write in writes:
        shape, dims, indices = shape_of(write.updates), [], []
        for source, start in write.positions:
            is_direct = isinstance(source, int) and start == 0
            dims.append(source if is_direct else -1)
            if isinstance(source, SSAValue):
                indices.append(source)
            elif not is_direct:
                first = builder.tensor(start, DType.I64, shape)
                indices.append((first if source is None else builder.iota(shape, source) + first).value)
        operands = [value, write.updates, *indices]
        value = builder.insert(graph.ScatterOp.make(operands, [value.type], dims=tuple(dims), kind=write.kind))[0].value
    if not graph.layout_is_free(patch.op.result):
        value = builder.laid_out(builder.term(value), patch.op.layout).value
    replace_results(patch.op, [value])
