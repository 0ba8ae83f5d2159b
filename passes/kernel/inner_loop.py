"""Tile an inner loop with its reductions and scans.

Each reduction keeps one accumulator for each lane. If the loop's own axis lies across the lanes, they are
combined after it. A long floating-point sum is taken in blocks whose totals are added in f64, so that its
error does not grow with its length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.ir import Block, SSAValue

from toroid.dialects import kernel, loop
from toroid.dialects.dtypes import DType
from toroid.dialects.elementwise.reductions import REDUCTIONS, Reduction
from toroid.dialects.elementwise.term import Term
from toroid.dialects.fields import Axis
from toroid.dialects.index import Expr
from toroid.dialects.op import types_of, yielded
from toroid.dialects.types import dtype_of
from toroid.passes.builder import Values
from toroid.passes.kernel.builder import KernelBuilder, Scope
from toroid.passes.kernel.plan import Vector
from toroid.passes.kernel.sweep import Sweep, sweep_all

_SUM_BLOCK = 256
"""The most terms that one accumulator takes in a row."""


class InnerLoop:
    def __init__(
        self,
        op: loop.ForOp | loop.ContractOp,
        vector: Vector | None,
        builder: KernelBuilder,
        build_block: Callable[[Block, Scope, InnerLoop], Values],
    ) -> None:
        self.op, self.vector, self.builder, self.build_block = op, vector, builder, build_block
        self.reductions = op.reductions if isinstance(op, loop.ForOp) else [REDUCTIONS["add"]]
        self.dtypes = [dtype_of(value) for value in yielded(op.block)]
        self.scans = op.scans() if isinstance(op, loop.ForOp) else []
        self._carries: dict[loop.ScanOp, SSAValue] = {}
        self._outer_masks = 0

    def build(self, sweeps: list[Sweep], scope: Scope) -> Values:
        """The state is the accumulators, in the order of the results, and then the carries of the scans."""
        builder, vector = self.builder, self.vector
        self._outer_masks = len(scope.masks)
        shape = scope.tile if vector is None else (vector.width,)
        state: list[SSAValue] = []
        sums: list[int] = []
        for reduction, dtype in zip(self.reductions, self.dtypes, strict=True):
            if reduction.name == "add" and dtype.is_float:
                sums.append(len(state))
            identities = zip(reduction.identities(dtype), reduction.result_dtypes(dtype), strict=True)
            state += [builder.constant(identity, each, shape) for identity, each in identities]
        for scan in self.scans:
            dtype = dtype_of(scan.result)
            state.append(builder.constant(REDUCTIONS[scan.kind.data].identity(dtype), dtype, scope.tile))
        sweeps.sort(key=lambda sweep: sweep.width > 1)
        totals = iter(self._blocked(sweeps, scope, state, sums))
        results: list[SSAValue] = []
        for reduction in self.reductions:
            parts = [next(totals) for _ in range(1 + reduction.locates)]
            results += parts if vector is None else self._across_lanes(reduction, parts)
        return [builder.cast(value, dtype_of(result)) for value, result in zip(results, self.op.results, strict=True)]

    def _blocked(self, sweeps: list[Sweep], scope: Scope, state: Values, sums: list[int]) -> Values:
        builder = self.builder
        level, inner_trips = len(sweeps) - 1, 1
        while level >= 0 and (trips := sweeps[level].tiles.constant) is not None and inner_trips * trips <= _SUM_BLOCK:
            level, inner_trips = level - 1, inner_trips * max(trips, 1)
        if level < 0 or not sums:
            return sweep_all(builder, sweeps, scope, state, self._step)
        length = _SUM_BLOCK // inner_trips
        blocks = Axis("$block", sweeps[level].tiles.ceildiv(length))

        def add_block(inside: Scope, totals: Values) -> Values:
            first = inside.axes[blocks.name] * length
            rest = [replace(sweeps[level], window=(first, first + length)), *sweeps[level + 1 :]]
            fresh = [state[at] if at in sums else total for at, total in enumerate(totals)]
            parts = sweep_all(builder, rest, inside, fresh, self._step)
            return [
                builder.apply("add", [totals[at], builder.cast(part, DType.F64)]) if at in sums else part
                for at, part in enumerate(parts)
            ]

        wide = [builder.cast(value, DType.F64) if at in sums else value for at, value in enumerate(state)]
        return sweep_all(builder, [*sweeps[:level], Sweep(blocks)], scope, wide, add_block)

    def _step(self, scope: Scope, state: Values) -> Values:
        builder, op = self.builder, self.op
        if isinstance(op, loop.ContractOp):
            zero = builder.constant(0, self.dtypes[0])
            factors = [self._active(self.build_block(r.block, scope, self)[0], zero, scope) for r in op.regions]
            if self.dtypes[0].is_float:
                return [builder.apply("fma", [*factors, state[0]])]
            return [builder.apply("add", [state[0], builder.apply("mul", factors)])]

        def position() -> Term:
            return builder.term(builder.value(scope.index(Expr.of(op.axes.data[0].name)), scope))

        self._carries = dict(zip(self.scans, state[len(op.results) :], strict=True))
        values = self.build_block(op.block, scope, self)
        builder.location = op.location
        accumulators, updated = iter(state), list[SSAValue]()
        for reduction, dtype, value in zip(self.reductions, self.dtypes, values, strict=True):
            value = self._active(value, builder.constant(reduction.identity(dtype), dtype), scope)
            parts = [builder.term(next(accumulators)) for _ in range(1 + reduction.locates)]
            updated += [term.value for term in reduction.step(parts, builder.term(value), position)]
        return [*updated, *self._carries.values()]

    def _active(self, value: SSAValue, identity: SSAValue, scope: Scope) -> SSAValue:
        """`identity` in the lanes past the end of this loop."""
        return self.builder.where(scope.masks[self._outer_masks :], scope, value, identity)

    def scan(self, op: loop.ScanOp, value: SSAValue, scope: Scope) -> SSAValue:
        builder, reduction, dtype = self.builder, REDUCTIONS[op.kind.data], dtype_of(value)
        if self.vector is None:
            self._carries[op] = builder.apply(reduction.function, [self._carries[op], value])
            return self._carries[op]
        value = self._active(value, builder.constant(reduction.identity(dtype), dtype), scope)
        operands = [builder.broadcast(value, (self.vector.width,)), self._carries[op]]
        scan = builder.insert(kernel.ScanOp.make(operands, types_of(operands), kind=reduction.name, lane=0))
        self._carries[op] = scan.next_carry
        return scan.result

    def _across_lanes(self, reduction: Reduction, parts: Sequence[SSAValue]) -> Values:
        builder = self.builder
        best = builder.reduce(reduction.function, parts[0])
        if not reduction.locates:
            return [best]
        values, positions = map(builder.term, parts)
        winners = values.apply("eq", builder.term(best)) | values.is_nan()
        return [best, builder.reduce("min", winners.select(positions, DType.I64.highest).value)]
