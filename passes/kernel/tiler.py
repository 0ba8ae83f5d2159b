"""Translate the scalar body of a nest into tile ops, following a plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from xdsl.ir import Block, Operation, SSAValue

from toroid.dialects import elem, kernel, loop
from toroid.dialects.fields import Axis, count
from toroid.dialects.index import Expr, product
from toroid.dialects.kernel import LANES, TileShape, joined_shape
from toroid.dialects.op import yielded
from toroid.dialects.types import dtype_of, layout_of, tile_of
from toroid.passes.builder import Values
from toroid.passes.kernel.builder import KernelBuilder, Scope
from toroid.passes.kernel.inner_loop import InnerLoop
from toroid.passes.kernel.plan import Plan, Vector
from toroid.passes.kernel.sweep import Sweep
from toroid.passes.loop.analysis import has_inner_loops

_MAX_UNROLLED_TRIPS = 9
_MAX_UNROLLED_OPS = 160


class Tiler:
    def __init__(
        self,
        builder: KernelBuilder,
        buffers: Mapping[SSAValue, SSAValue],
        addresses: Mapping[loop.Access, Expr],
        plan: Plan,
    ) -> None:
        self.builder = builder
        self.values = dict(buffers)
        """The latest tile or buffer built for each value of the nest."""
        self.addresses = addresses
        self.plan = plan
        self.given: dict[Operation, Callable[[Scope], SSAValue]] = {}
        """Ops whose value a template has computed already, and how to fetch it."""
        self._tile_of_local: dict[SSAValue, TileShape] = {}

    def sweeps(self, op: loop.Loop, vector: Vector | None) -> list[Sweep]:
        """One for each axis of a loop."""
        conditions = [c for inner in op.walk() if isinstance(inner, loop.IfOp) for c in inner.conditions.data]
        trips = count(axis for axis in op.axes.data if vector is None or axis != vector.axis).constant or 0
        small = 0 < trips <= _MAX_UNROLLED_TRIPS and trips * sum(1 for _ in op.walk()) <= _MAX_UNROLLED_OPS
        unroll = small and not has_inner_loops(op)

        def sweep(axis: Axis) -> Sweep:
            if vector is not None and axis in (vector.axis, vector.rows):
                return Sweep(axis, vector.width, int(axis == vector.rows), conditions=conditions * (not vector.rows))
            return Sweep(axis, unroll=unroll)

        return [sweep(axis) for axis in op.axes.data]

    def block(self, block: Block, scope: Scope, inner_loop: InnerLoop | None = None) -> Values:
        """Build a block, and return what it yields. `inner_loop` is the loop whose body it is."""
        for op in block.ops:
            self.builder.location = op.location
            if isinstance(op, loop.BindIndexOp):
                scope = self._bind_index(op, scope)
            elif isinstance(op, loop.ScanOp):
                assert inner_loop is not None
                self.values[op.result] = inner_loop.scan(op, self.values[op.input], scope)
            else:
                self.values.update(zip(op.results, self._op(op, scope), strict=True))
        return [self.values[value] for value in yielded(block)]

    def _op(self, op: Operation, scope: Scope) -> Values:
        builder, values = self.builder, self.values
        match op:
            case elem.ApplyOp():
                return [builder.apply(op.FUNCTION.name, [values[x] for x in op.operands], dtype_of(op.result))]
            case loop.LoadOp():
                return [builder.load(values[op.source], self._offset(op, scope), scope)]
            case loop.StoreOp():
                builder.store(values[op.value], values[op.destination], self._offset(op, scope), scope)
            case elem.ConstantOp():
                return [builder.constant(op.value, dtype_of(op.result))]
            case loop.ValueOp():
                return [builder.value(scope.index(op.index.data), scope)]
            case loop.IfOp():
                return self._branch(op, scope)
            case loop.ContractOp() if op in self.given:
                return [self.given[op](scope)]
            case loop.ForOp() | loop.ContractOp():
                vector = self.plan.get(op)
                return InnerLoop(op, vector, builder, self.block).build(self.sweeps(op, vector), scope)
            case loop.LocalOp():
                self._tile_of_local[op.result] = scope.tile
                return [builder.scratch(dtype_of(op.result), layout_of(op.result).count * product(scope.tile))]
            case loop.CheckDivisorOp():
                divisor = values[op.divisor]
                active = builder.where(scope.masks, scope, divisor, builder.constant(1, dtype_of(divisor)))
                builder.insert(kernel.CheckDivisorOp.make([active]))
        return ()

    def _offset(self, access: loop.Access, scope: Scope) -> Expr:
        offset = scope.index(self.addresses[access])
        # A local of a vectorised loop has a copy for each lane, side by side.
        tile = self._tile_of_local.get(access.tensor, ())
        for lane, width in zip(reversed(LANES[: len(tile)]), tile, strict=True):
            offset = offset * width + lane if width > 1 else offset
        return offset

    def _bind_index(self, op: loop.BindIndexOp, scope: Scope) -> Scope:
        builder, value = self.builder, self.values[op.value]
        shape = joined_shape([tile_of(value).shape, scope.shape_of(scope.masks)])
        axis = Axis(builder.fresh_name("k"), scope.index(op.bound))
        builder.indirect_names.add(axis.name)
        properties = {"as": (axis,), "if": scope.masks}
        builder.insert(kernel.BindIndexOp.make([builder.broadcast(value, shape)], (), (), **properties))
        return scope.counting(axis.name, 0, axis.extent).varying(axis.name, shape).at(op.index_name, Expr.of(axis.name))

    def _branch(self, op: loop.IfOp, scope: Scope) -> Values:
        conditions = [c for c in map(scope.index, op.conditions.data) if not scope.ranges.proves(c)]
        if any(map(scope.ranges.refutes, conditions)):
            return self.block(op.otherwise.block, scope)
        uniform = [c for c in conditions if not scope.shape_of([c])]
        lanewise = [c for c in conditions if c not in uniform]
        if not uniform:
            return self._select(op, lanewise, scope)
        return self.builder.branch(
            uniform,
            lambda: self._select(op, lanewise, scope.assuming(uniform)),
            lambda: self.block(op.otherwise.block, scope),
        )

    def _select(self, op: loop.IfOp, conditions: Sequence[Expr], scope: Scope) -> Values:
        """Both branches under masks. The second needs one for each way in which the conditions can fail."""
        chosen = self.block(op.then.block, scope.masked(conditions))
        if all(isinstance(inner, elem.ConstantOp | loop.YieldOp) for inner in op.otherwise.block.ops):
            fillers = self.block(op.otherwise.block, scope)
            return [self.builder.where(conditions, scope, a, b) for a, b in zip(chosen, fillers, strict=True)]
        for condition in conditions:
            others = self.block(op.otherwise.block, scope.masked([-condition - 1]))
            chosen = [self.builder.where([condition], scope, a, b) for a, b in zip(chosen, others, strict=True)]
        return chosen
