"""Tile an inner loop with its reductions and scans.

Each reduction keeps one accumulator for each lane. If the loop's own axis lies across the lanes, they are
combined after it. A long floating-point sum is taken in blocks whose totals are added in f64, so that its
error does not grow with its length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeGuard

from xdsl.ir import Block, SSAValue

from toroid.dialects import elem, kernel, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import types_of, yielded
from toroid.dialects.core.types import dtype_of
from toroid.dialects.elem.reductions import REDUCTIONS, Reduction, State
from toroid.dialects.elem.term import Term
from toroid.dialects.index import Expr
from toroid.dialects.kernel import TileShape
from toroid.passes.builder import Values
from toroid.passes.tiling.builder import KernelBuilder, Scope
from toroid.passes.tiling.sweep import Sweep, sweep_all

_SUM_BLOCK = 256
"""The most terms that one accumulator takes in a row."""


class InnerLoop:
    def __init__(
        self,
        op: loop.ForOp | loop.ContractOp,
        sweeps: Sequence[Sweep],
        builder: KernelBuilder,
        build_block: Callable[[Block, Scope, InnerLoop], Values],
    ) -> None:
        self.op, self.sweeps, self.builder, self.build_block = op, sweeps, builder, build_block
        self.width = next((sweep.width for sweep in sweeps if sweep.width > 1 and sweep.lane == 0), None)
        """That of `lane0`, if one of the loop's own axes lies across it."""
        self.reductions = op.reductions if isinstance(op, loop.ForOp) else [REDUCTIONS["add"]]
        terms = yielded(op.block) if isinstance(op, loop.ForOp) else op.results
        self.groups = loop.shared_out(self.reductions, list(map(dtype_of, terms)))
        self.scans = op.scans() if isinstance(op, loop.ForOp) else []
        self._carries: dict[loop.ScanOp, Values] = {}
        self._outer_masks = 0
        self._has_one_step = False

    def build(self, scope: Scope) -> Values:
        """The state is the accumulators, in the order of the results, and then the carries of the scans."""
        builder, sweeps = self.builder, self.sweeps
        self._outer_masks = len(scope.masks)
        self._has_one_step = self.width is not None and all(sweep.tiles == 1 for sweep in sweeps)
        self._has_one_step &= not builder.fixes_order
        shape = scope.tile if self.width is None else scope.with_lane(0, self.width).tile
        state: list[SSAValue] = []
        sums: list[int] = []
        for reduction, dtypes in self.groups:
            if reduction.name == "add" and dtypes[0].is_float:
                sums.append(len(state))
            state += self._identities(reduction, dtypes, shape)
        for scan in self.scans:
            state += self._identities(scan.reduction, list(map(dtype_of, scan.results)), scope.tile)
        totals = self._states(self._blocked(sweeps, scope, state, sums))
        results = [
            value
            for reduction, parts in zip(self.reductions, totals, strict=True)
            for value in (parts if self.width is None else across_lanes(builder, reduction, parts, shape))
        ]
        return [builder.cast(value, dtype_of(result)) for value, result in zip(results, self.op.results, strict=True)]

    def _identities(self, reduction: Reduction, dtypes: Sequence[DType], shape: TileShape = ()) -> list[SSAValue]:
        pairs = zip(reduction.identities(dtypes), reduction.result_dtypes(dtypes), strict=True)
        return [self.builder.constant(identity, dtype, shape) for identity, dtype in pairs]

    def _states(self, values: Values) -> list[list[SSAValue]]:
        return [parts for _, parts in loop.shared_out([each.merged_by for each in self.reductions], values)]

    def _blocked(self, sweeps: Sequence[Sweep], scope: Scope, state: Values, sums: list[int]) -> Values:
        builder = self.builder
        level, inner_trips = len(sweeps) - 1, 1
        while level >= 0 and (trips := sweeps[level].most_tiles) is not None and inner_trips * trips <= _SUM_BLOCK:
            level, inner_trips = level - 1, inner_trips * max(trips, 1)
        if level < 0 or not sums:
            totals = sweep_all(builder, sweeps, scope, state, self._step)
            widened = sums if builder.fixes_order and self.width is not None else []
            return [builder.cast(total, DType.F64) if at in widened else total for at, total in enumerate(totals)]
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
            operands = (
                builder.cast(self.build_block(r.block, scope, self)[0], dtype_of(op.result)) for r in op.regions
            )
            factors = [self._active(self.reductions[0], [operand], scope)[0] for operand in operands]
            if dtype_of(op.result).is_float:
                return [builder.apply("fma", [*factors, state[0]])]
            return [builder.apply("add", [state[0], builder.apply("mul", factors)])]

        def position() -> Term:
            return builder.term(builder.value(scope.index(Expr.of(op.axes.data[0].name)), scope))

        carries = loop.shared_out([scan.reduction for scan in self.scans], state[len(op.results) :])
        self._carries = {scan: carry for scan, (_, carry) in zip(self.scans, carries, strict=True)}
        inputs = loop.shared_out(self.reductions, self.build_block(op.block, scope, self))
        builder.location = op.location
        updated: list[SSAValue] = []
        for (reduction, values), parts in zip(inputs, self._states(state), strict=True):
            terms: State = list(map(builder.term, self._active(reduction, values, scope)))
            product = terms[0].value.owner
            if (
                reduction.name == "add"
                and not (builder.fixes_order or self._has_one_step)
                and _is_float_product(product)
            ):
                terms = [builder.term(builder.apply("fma", [*product.operands, parts[0]]))]
            elif not self._has_one_step:
                terms = reduction.step(list(map(builder.term, parts)), terms, position)
            elif reduction.locates:
                terms = [*terms, position()]
            updated += [term.value for term in terms]
        return [*updated, *(value for carry in self._carries.values() for value in carry)]

    def _active(self, reduction: Reduction, values: Values, scope: Scope) -> Values:
        """The identity in the lanes past the end of this loop."""
        identities, ends = self._identities(reduction, list(map(dtype_of, values))), scope.masks[self._outer_masks :]
        return [self.builder.where(ends, scope, *pair) for pair in zip(values, identities, strict=False)]

    def scan(self, op: loop.ScanOp, values: Values, scope: Scope) -> Values:
        builder, carry = self.builder, self._carries[op]
        if self.width is None:
            totals = op.reduction.combine(*(list(map(builder.term, each)) for each in (carry, values)))
            self._carries[op] = [total.value for total in totals]
            return self._carries[op]
        operands = [*(builder.broadcast(x, scope.tile) for x in self._active(op.reduction, values, scope)), *carry]
        results = builder.insert(kernel.ScanOp.make(operands, types_of(operands), kind=op.kind.data, lane=0)).results
        self._carries[op] = results[len(values) :]
        return results[: len(values)]


def _is_float_product(op: object) -> TypeGuard[elem.ApplyOp]:
    return isinstance(op, elem.ApplyOp) and op.FUNCTION.name == "mul" and dtype_of(op.result).is_float


def across_lanes(builder: KernelBuilder, reduction: Reduction, parts: Values, shape: TileShape) -> Values:
    """Join partial results that lie along `lane0` of a tile of this shape."""
    return builder.reduce(reduction.merged_by.name, [builder.broadcast(part, shape) for part in parts])
