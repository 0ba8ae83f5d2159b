"""How the body of a nest becomes tile ops on a GPU, where it differs from a CPU.

Every tile is masked, so no tail is peeled. A row that fits in one tile stays in registers from loop to loop, and
any other local gets a workspace. Programs that share a row meet at a semaphore after each reduction.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from xdsl.ir import SSAValue

from toroid.dialects import kernel, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.types import BufferType, Layout, dtype_of, layout_of
from toroid.dialects.index import ZERO, Expr, ExprLike
from toroid.dialects.kernel import LANES
from toroid.passes.analysis.nests import delinearised
from toroid.passes.builder import Values
from toroid.passes.rewriting import erase
from toroid.passes.tiling.builder import KernelBuilder, Scope, stays_inside
from toroid.passes.tiling.inner_loop import InnerLoop, across_lanes
from toroid.passes.tiling.sweep import Sweep
from toroid.passes.tiling.tiler import Tiler


def placed(axes: Sequence[Axis], scope: Scope, flat: Expr) -> Scope:
    """The scope in which the axes, counted through in row-major order, are at the position `flat`."""
    for axis, position in zip(axes, delinearised(flat, [axis.extent for axis in axes]), strict=True):
        scope = scope.at(axis.name, position)
    return scope


def flat_position(axes: Sequence[Axis]) -> Expr:
    return Layout.of(DType.I64, [axis.extent for axis in axes]).offset([Expr.of(axis.name) for axis in axes])


class GpuBuilder(KernelBuilder):
    """Loads each tile once, and never loads back a tile that it has just stored."""

    def __init__(self, sizes: Iterable[str], buffers: Sequence[BufferType]) -> None:
        super().__init__(sizes, buffers)
        self.workspaces: list[SSAValue] = []
        self._versions: Counter[SSAValue] = Counter()

    def workspace(self, dtype: DType, elements: ExprLike) -> SSAValue:
        self.workspaces.append(self.body.insert_arg(BufferType.of(dtype, [elements]), len(self.body.args)))
        return self.workspaces[-1]

    def drop_unread_workspaces(self) -> None:
        for buffer in list(self.workspaces):
            users = [use.operation for use in buffer.uses]
            if all(isinstance(op, kernel.StoreOp) for op in users):
                for op in users:
                    erase(op)
                self.workspaces.remove(buffer)
                self.body.erase_arg(next(argument for argument in self.body.args if argument is buffer))

    def load(self, buffer: SSAValue, offset: Expr, scope: Scope) -> SSAValue:
        return self.once(self._key(buffer, offset, scope), partial(super().load, buffer, offset, scope))

    def store(self, value: SSAValue, buffer: SSAValue, offset: Expr, scope: Scope) -> None:
        super().store(value, buffer, offset, scope)
        self.known[self._key(buffer, offset, scope)] = value

    def forget(self, buffer: SSAValue) -> None:
        self._versions[buffer] += 1

    def _key(self, buffer: SSAValue, offset: Expr, scope: Scope) -> tuple[object, ...]:
        return buffer, self._versions[buffer], offset, scope.masks, scope.shape_of([offset, *scope.masks])

    def needed_masks(self, buffer: SSAValue, offset: Expr, scope: Scope) -> tuple[Expr, ...]:
        """Without the masks of lanes that the address ignores, a broadcast operand is loaded as a smaller tile."""
        masks = super().needed_masks(buffer, offset, scope)
        related = tuple(mask for mask in masks if not (mask.names & offset.names).isdisjoint(scope.ranges.bounds))
        if related == masks or not offset.names.isdisjoint(self.indirect_names):
            return masks
        return related if stays_inside(buffer, offset, scope.ranges.assuming(related)) else masks


class GpuTiler(Tiler):
    builder: GpuBuilder
    widest_sort = 1024
    """Triton takes seconds to compile a sort, and more the wider it is."""

    def __init__(
        self, builder: GpuBuilder, buffers: Mapping[SSAValue, SSAValue], addresses: Mapping[loop.Access, Expr]
    ) -> None:
        super().__init__(builder, buffers, addresses, {})
        self.widths: dict[loop.Loop, int] = {}
        """The loops that run across `lane0`."""
        self.on_grid: set[loop.Loop] = set()
        """The loops of a scatter whose axes are tiled like the nest's own, so that updates must be atomic."""
        self.piece, self.pieces, self.team = ZERO, 1, ZERO
        """Which of the programs that share a row this is, how many they are, and which such team it is in."""
        self.teams = ZERO
        self.semaphores: SSAValue | None = None
        self._meetings = 0
        self._starts: dict[SSAValue, Expr] = {}

    def inner_loop(self, op: loop.ForOp | loop.ContractOp, scope: Scope) -> Values:
        if op in self.on_grid:
            return self.block(op.block, scope)
        if op not in self.widths:
            return super().inner_loop(op, scope)
        axes, width = op.axes.data, self.widths[op]
        length = count(axes) if self.pieces == 1 else count(axes).ceildiv(self.pieces * width) * width
        start = self.piece * length

        def place(inside: Scope, position: Expr) -> Scope:
            if self.pieces > 1:
                inside = inside.masked([count(axes) - 1 - start - position])
            return placed(axes, inside, start + position)

        sweep = Sweep(Axis("$flat", length), width, peel=False, place=place)
        inner = InnerLoop(op, width, self.builder, self.block)
        results = inner.build([sweep], scope)
        return self._shared(inner, results, scope) if self.pieces > 1 and results else results

    def _shared(self, inner: InnerLoop, parts: Values, scope: Scope) -> Values:
        """Each program of a team publishes its part of the reductions, and then combines all of them."""
        builder, nest_axes = self.builder, loop.axes_around(inner.op)
        assert self.semaphores is not None
        first = scope.index(flat_position(nest_axes)) * self.pieces
        boards = [builder.workspace(dtype_of(part), count(nest_axes) * self.pieces) for part in parts]
        for part, board in zip(parts, boards, strict=True):
            builder.store(part, board, first + self.piece, scope)
        meeting = self._meetings * self.teams + self.team
        self._meetings += 1
        builder.insert(kernel.SyncOp.make([self.semaphores], at=meeting, programs=self.pieces))
        wide = scope.with_lane(0, self.pieces)
        gathered = [builder.load(board, first + LANES[0], wide) for board in boards]
        groups = loop.shared_out([each.merged_by for each in inner.reductions], gathered)
        return [value for kind, state in groups for value in across_lanes(builder, kind, state, wide.tile)]

    def local(self, op: loop.LocalOp, scope: Scope) -> SSAValue:
        around, layout = loop.axes_around(op), layout_of(op.result)
        self._starts[op.result] = flat_position(around) * layout.count
        return self.builder.workspace(layout.dtype, count(around) * layout.count)

    def located(self, tensor: SSAValue, address: Expr, scope: Scope) -> Expr:
        if isinstance(tensor.owner, loop.SortOp):
            tensor = tensor.owner.source
        return scope.index(self._starts.get(tensor, ZERO) + address)

    def update(self, op: loop.UpdateOp, value: SSAValue, buffer: SSAValue, offset: Expr, scope: Scope) -> None:
        if not op.combines or not self.on_grid:
            super().update(op, value, buffer, offset, scope)
            return
        operands = [self.builder.broadcast(value, scope.tile), buffer]
        self.builder.insert(kernel.AtomicOp.make(operands, offset=offset, conditions=scope.masks, kind=op.kind.data))
