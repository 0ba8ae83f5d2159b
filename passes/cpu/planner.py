"""Choose, for each loop of a nest, whether one of its axes runs across the lanes of a vector.

On each path from the nest to an innermost body, at most one loop is vectorised. If it is an outer one, the
loops inside it run in sequence on whole vectors, as for column sums or pooling. If it is an inner one, the
code around it is scalar, as for row sums. The plan with the lowest estimated time wins.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from xdsl.ir import Block, Operation, SSAValue

from toroid.dialects import elem, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.op import Op
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import ZERO, Expr, simplify
from toroid.dialects.kernel import LANES, shuffle_pattern
from toroid.passes.analysis.nests import accesses, address, has_inner_loops, op_cost, ranges_of
from toroid.passes.choices import Choices

_LOOP_OVERHEAD = 2
_ACCUMULATOR_LATENCY = 8
_CARRY_LATENCY = 16
_MOST_INTERLEAVED = 8
_LARGEST_SQUARE = 16
_CACHE_WAY = 4096
"""Lanes that are a multiple of so many bytes apart share one set of the cache, and evict each other."""


@dataclass(frozen=True)
class Vector:
    axis: Axis
    width: int
    rows: Axis | None = None
    """A second tiled axis. Square tiles let accesses that run the other way transpose in registers."""
    height: int = 0
    """Of a tile that is not square. It takes all of a short axis, so that its rows are interleaved in registers."""


Plan = dict[loop.Loop, Vector]


@dataclass
class _Varying:
    """What differs from lane to lane, under one choice of vector."""

    vector: Vector
    values: set[SSAValue] = field(default_factory=set)
    names: set[str] = field(default_factory=set)


def _has_lanes(op: Operation) -> bool:
    return isinstance(op, loop.Loop) and any(kind.lanes > 1 for kind in op.axis_kinds)


class Planner:
    def __init__(
        self, nest: loop.NestOp, entry: Entry, choices: Choices, widths: Sequence[int] = (), barred: Container[str] = ()
    ) -> None:
        """`widths` stand in for those that `Choices` offers. The `barred` axes can't be vectorised."""
        self.entry, self.choices, self.widths, self.barred = entry, choices, widths, barred
        self.ranges = ranges_of(nest)
        self.addresses = {access: address(access, self.ranges) for access in accesses(nest)}
        self.products = [op.result for op in nest.walk() if isinstance(op, loop.ContractOp)]
        self._tiled_addresses: dict[tuple[Expr, Axis, int], Expr] = {}
        sizes = [dtype_of(r) for op in nest.block.walk() for r in op.results]
        floats = [dtype.widened.size for dtype in sizes if dtype.is_float]
        self.element_bytes = max(floats or [dtype.size for dtype in sizes] or [4])
        self.lanes = choices.target.vector_bytes // self.element_bytes

    def plan(self, op: loop.Loop) -> tuple[float, Plan]:
        """The estimated time of a loop, in instructions, and the plan that achieves it."""
        body, inner = 0.0, Plan()
        for region in op.regions:
            body += self._scalar_time(region.block, inner)
        best = self._trips(op, None) * self._iteration(op, body), inner
        for vector in self._candidates(op):
            ops = (inner for region in op.regions for inner in region.block.ops)
            time = self._trips(op, vector) * self._iteration(op, self.body_time(ops, vector))
            if op.results and not isinstance(op, loop.NestOp):
                time += len(op.results) * 4 * math.log2(vector.width)
            time *= self._slowdown(op, vector, time)
            if time < best[0]:
                best = time, {op: vector}
        return best

    def _slowdown(self, op: loop.Loop, vector: Vector, time: float) -> float:
        """Each lane has its own locals, which may leave the cache. And wide tiles may be too few for the threads."""
        target, estimate = self.choices.target, self.entry.estimate
        layouts = (layout_of(each.result) for each in op.block.walk() if isinstance(each, loop.LocalOp))
        spills = vector.width * sum(estimate(x.count) * x.dtype.size for x in layouts) > target.l2_bytes
        programs = target.cores
        if isinstance(op, loop.NestOp) and time > self.choices.work_per_thread():
            outer = op.axes.data[: op.axes.data.index(vector.axis)]
            programs = estimate(count(outer) * vector.axis.extent.ceildiv(vector.width))
        return (3 if spills else 1) * max(target.cores / programs, 1)

    def body_time(self, ops: Iterable[Operation], vector: Vector) -> float:
        """The estimated time of one tile of some ops."""
        varying = _Varying(vector, set(self.products))
        return sum(self._vector_time(op, varying) for op in ops)

    def _tiled(self, access: loop.Access, axis: Axis, width: int) -> Expr:
        """The address within one aligned tile, where a division may vanish."""
        key = self.addresses[access], axis, width
        if key not in self._tiled_addresses:
            ranges = self.ranges.between(axis.name, 0, axis.extent.ceildiv(width) - 1).between(LANES[0], 0, width - 1)
            tiled = key[0].substitute({axis.name: Expr.of(axis.name) * width + LANES[0]})
            self._tiled_addresses[key] = simplify(tiled, ranges)
        return self._tiled_addresses[key]

    def _lane_stride(self, access: loop.Access, axis: Axis, width: int) -> Expr | None:
        return self._tiled(access, axis, width).stride(LANES[0])

    def _candidates(self, op: loop.Loop) -> list[Vector]:
        inside = list(op.walk())
        scatters = any(isinstance(each, loop.UpdateOp) and each.may_collide for each in inside)
        if op.has_inner_contraction() if isinstance(op, loop.NestOp) else scatters:
            return []
        if any(isinstance(each, loop.SortOp) or _has_lanes(each) for each in (*inside, *loop.enclosing(op))):
            return []
        leaves = [inner for inner in inside if isinstance(inner, loop.Loop) and not has_inner_loops(inner)]
        cost = max(sum(map(op_cost, leaf.walk())) for leaf in leaves)
        widths = self.widths or self.choices.vector_widths(self.element_bytes, cost)
        axes = [axis for axis in reversed(op.axes.data) if axis.name not in self.barred]
        candidates = [Vector(axis, width) for axis in axes for width in widths]
        if isinstance(op, loop.NestOp) and not has_inner_loops(op) and self.lanes >= 2:
            squares = (Vector(axis, min(self.lanes, _LARGEST_SQUARE), rows) for axis, rows in combinations(axes, 2))
            candidates += (
                each for each in squares if any(self._transposes(x, each) or self._woven(x, each) for x in accesses(op))
            )
        if not op.results or isinstance(op, loop.NestOp):
            short = [rows for rows in axes if 2 <= (rows.extent.constant or 0) <= _MOST_INTERLEAVED]
            woven = (
                Vector(axis, self.lanes, rows, rows.extent.offset) for rows in short for axis in axes if axis != rows
            )
            if not has_inner_loops(op) and not any(isinstance(each, loop.BindIndexOp | loop.ScanOp) for each in inside):
                candidates += (each for each in woven if any(self._woven(x, each) for x in accesses(op)))
        return candidates

    def _woven(self, access: loop.Access, vector: Vector) -> int:
        """How many rows of a tile take turns in each stretch of memory that a store writes. Zero if they don't."""
        if vector.rows is None or not isinstance(access, loop.StoreOp):
            return 0
        step = (self._lane_stride(access, vector.axis, vector.width) or ZERO).constant or 0
        if not 2 <= step <= _MOST_INTERLEAVED or (vector.height != step if vector.height else vector.width % step):
            return 0
        return step if self._lane_stride(access, vector.rows, step) == 1 else 0

    def _transposes(self, access: loop.Access, vector: Vector) -> bool:
        if vector.rows is None or vector.height or self._lane_stride(access, vector.axis, vector.width) in (0, 1):
            return False
        return self._lane_stride(access, vector.rows, vector.width) == 1

    def _trips(self, op: loop.Loop, vector: Vector | None) -> float:
        trips = 1.0
        for axis in op.axes.data:
            extent = self.entry.estimate(axis.extent)
            if vector is None or axis not in (vector.axis, None if vector.height else vector.rows):
                trips *= extent
            else:
                # A square tile is timed by the row.
                trips *= math.ceil(extent / vector.width) * (vector.width if axis == vector.rows else 1)
        return trips

    def _iteration(self, op: Operation, body: float) -> float:
        accumulates = not isinstance(op, loop.NestOp) and bool(op.results)
        return max(body + _LOOP_OVERHEAD, _ACCUMULATOR_LATENCY if accumulates else 0)

    def _scalar_time(self, block: Block, plan: Plan) -> float:
        total = 0.0
        for op in block.ops:
            if isinstance(op, loop.Loop):
                time, inner = self.plan(op)
                plan.update(inner)
                total += time
            else:
                total += op_cost(op) + sum(self._scalar_time(region.block, plan) for region in op.regions)
        return total

    def _vector_time(self, op: Operation, varying: _Varying) -> float:
        vector = varying.vector
        registers = max(vector.width / self.lanes, 1)
        if isinstance(op, loop.SearchOp):
            varying.names.update(op.defines_inside())
        inside = sum(self._vector_time(inner, varying) for region in op.regions for inner in region.block.ops)
        names = {name for expr in op.exprs() for name in expr.names} if isinstance(op, Op) else set()
        indirect = not names.isdisjoint(varying.names)
        varies = indirect or vector.axis.name in names or not varying.values.isdisjoint(op.operands)
        varies |= isinstance(op, loop.SearchOp)
        if varies or op.regions or isinstance(op, loop.LocalOp):
            varying.values.update(op.results)
        if isinstance(op, loop.Loop):
            return self.entry.estimate(count(op.axes.data)) * self._iteration(op, inside)
        if not varies:
            return inside + op_cost(op)
        if isinstance(op, loop.BindIndexOp):
            varying.names.add(op.index_name)
        if isinstance(op, loop.Access):
            return self._access_time(op, varying, indirect, registers)
        if isinstance(op, loop.ScanOp) and any(vector.axis == axis for axis in loop.axes_around(op)[-1:]):
            # Only the steps within a register need shuffles, and each tile waits for the total of the one before.
            return (2 * math.log2(vector.width / registers) + math.log2(registers)) * registers + _CARRY_LATENCY
        return inside + max(op_cost(op), not isinstance(op, elem.ConstantOp)) * registers

    def _access_time(self, access: loop.Access, varying: _Varying, indirect: bool, registers: float) -> float:
        vector = varying.vector
        stride = None if indirect else self._lane_stride(access, vector.axis, vector.width)
        if stride in (0, 1) or (access.tensor in varying.values and not indirect):
            return registers
        if self._transposes(access, vector) and not indirect:
            return 1 + math.log2(vector.width)
        if woven := self._woven(access, vector):
            return woven
        pattern = None if indirect else shuffle_pattern(self._tiled(access, vector.axis, vector.width), vector.width)
        each = 2 if isinstance(access, loop.LoadOp) else 3
        if pattern is None:  # several gathers in a row run no faster, and LLVM is slow to compile them
            step = self.entry.estimate(stride) if stride is not None and stride.names <= set(self.entry.sizes) else 0
            is_crowded = step and step * layout_of(access.tensor).dtype.size % _CACHE_WAY == 0 and vector.width > 8
            return each * vector.width * math.sqrt(registers) * (8 if is_crowded else 1)
        return each * max(math.ceil((max(pattern) - min(pattern) + 1) / self.lanes), registers)
