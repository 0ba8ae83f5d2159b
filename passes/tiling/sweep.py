"""Walk one axis in tiles: whole tiles without masks, then a masked tail."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise

from toroid.dialects.core.fields import Axis
from toroid.dialects.index import ZERO, Expr, Ranges, maximum, minimum, simplify
from toroid.dialects.index.extents import upper_bounds
from toroid.dialects.kernel import LANES
from toroid.passes.builder import Values
from toroid.passes.tiling.builder import KernelBuilder, Scope

Step = Callable[[Scope, Values], Values]
"""Builds one iteration: takes the carried state, and returns the next."""

_MAX_PIECES = 6


def may_have_tail(axis: Axis, width: int) -> bool:
    return any(bound % width != 0 for bound in upper_bounds(axis.extent))


@dataclass(frozen=True)
class Sweep:
    axis: Axis
    width: int = 1
    lane: int = 0
    window: tuple[Expr, Expr] | None = None
    """The first tile to visit, and the one after the last. By default, all of them."""
    conditions: Sequence[Expr] = ()
    """Masks in the body. The loop is cut where they change, so that most tiles need none."""
    sizes: Set[str] = frozenset()
    """The names in those that are not axes."""
    unroll: bool = False
    peel: bool = True
    """Whether the tail is apart. If not, every tile is masked when there is one."""
    only: Expr | None = None
    """The one tile to visit, if each has a program of its own."""
    place: Callable[[Scope, Expr], Scope] | None = None
    """Called at each position, before the body. It returns the scope for that."""

    @property
    def tiles(self) -> Expr:
        return self.axis.extent.ceildiv(self.width)

    @property
    def most_tiles(self) -> int | None:
        """Whatever the sizes and the outer axes are."""
        most = Ranges().interval(self.tiles)[1]
        return int(most) if math.isfinite(most) else None

    def build(self, builder: KernelBuilder, scope: Scope, state: Values, step: Step) -> Values:
        extent = self.axis.extent
        has_tail = may_have_tail(self.axis, self.width)
        if not extent.names.isdisjoint(scope.axes):
            extent = scope.index(extent)
            extent = extent if not has_tail or scope.ranges.proves(extent) else maximum(extent, 0)
        if self.width > 1:
            scope = scope.with_lane(self.lane, self.width)
        return replace(self, axis=Axis(self.axis.name, extent))._build(builder, scope, state, step, has_tail)

    def _build(self, builder: KernelBuilder, scope: Scope, state: Values, step: Step, has_tail: bool) -> Values:
        whole = self.axis.extent // self.width
        has_tail = has_tail and whole != self.tiles
        if self.only is not None:
            return self._visit(scope, self.only, state, step, has_tail)
        if not self.peel and self.width > 1 and self.window is None and self.most_tiles == 1:
            return self._visit(scope, ZERO, state, step, masked=True)
        if not self.peel:
            return self._piece(builder, scope, ZERO, self.tiles if has_tail else whole, state, step, masked=has_tail)
        if (interior := self._interior(whole, scope)) is not None:
            low, high, holding = interior
            state = self._piece(builder, scope, ZERO, low, state, step)
            state = self._piece(builder, scope, low, high, state, step, holding=holding)
            state = self._piece(builder, scope, high, whole, state, step)
        for start, stop in pairwise(self._borders(whole) if interior is None else ()):
            state = self._piece(builder, scope, start, stop, state, step)
        if has_tail:
            state = self._piece(builder, scope, whole, self.tiles, state, step, masked=True)
        return state

    def _interior(self, whole: Expr, scope: Scope) -> tuple[Expr, Expr, list[Expr]] | None:
        """Where sizes are symbolic, the tiles in which conditions hold in every lane, and those conditions."""
        low, high, holding = ZERO, whole, []
        for condition in dict.fromkeys(self.conditions if whole.constant is None and self.width > 1 else ()):
            step = (condition.stride(self.axis.name) or ZERO).constant
            rest = condition.substitute({self.axis.name: ZERO})
            if step and rest.names <= self.sizes:
                holding.append(condition)
                if step > 0:
                    low = maximum(low, (-rest).ceildiv(step * self.width))
                else:
                    high = minimum(high, (rest // -step + 1) // self.width)
        low = simplify(minimum(low, whole), scope.ranges)
        return (low, simplify(maximum(high, low), scope.ranges), holding) if holding else None

    def _borders(self, whole: Expr) -> list[Expr]:
        if whole.constant is None:
            return [ZERO, whole]
        if self.unroll:
            return [Expr.of(tile) for tile in range(whole.constant + 1)]
        cuts = {tile for edge in self._edges() for tile in (edge // self.width, -(-edge // self.width))}
        inner = sorted(cut for cut in cuts if 0 < cut < whole.constant)
        borders = [0, *(inner if len(inner) < _MAX_PIECES else ()), whole.constant]
        return [Expr.of(tile) for tile in dict.fromkeys(borders)]

    def _edges(self) -> Iterable[int]:
        """The positions at which some condition starts or stops to hold."""
        for condition in self.conditions:
            stride = condition.stride(self.axis.name)
            if condition.names == {self.axis.name} and stride is not None and (step := stride.constant):
                yield -(condition.offset // step) if step > 0 else condition.offset // -step + 1

    def _visit(
        self, scope: Scope, tile: Expr, state: Values, step: Step, masked: bool, holding: Sequence[Expr] = ()
    ) -> Values:
        position = tile * self.width + (LANES[self.lane] if self.width > 1 else 0)
        scope = scope.at(self.axis.name, position)
        scope = scope.masked([self.axis.extent - 1 - position]) if masked else scope
        scope = scope.assuming(map(scope.index, holding)) if holding else scope
        return step(scope if self.place is None else self.place(scope, position), state)

    def _piece(
        self,
        builder: KernelBuilder,
        scope: Scope,
        start: Expr,
        stop: Expr,
        state: Values,
        step: Step,
        masked: bool = False,
        holding: Sequence[Expr] = (),
    ) -> Values:
        if (stop - start).constant is not None and (stop - start).offset <= 0:
            return state

        def visit(inside: Scope, tile: Expr, carried: Values) -> Values:
            return self._visit(inside, tile, carried, step, masked, holding)

        if (masked and self.peel) or stop - start == 1:
            needed = [stop - start - 1] + ([start - self.window[0], self.window[1] - 1 - start] if self.window else [])
            conditions = [condition for condition in needed if not scope.ranges.proves(condition)]
            if not conditions:
                return visit(scope, start, state)
            return builder.branch(conditions, lambda: visit(scope.assuming(conditions), start, state), lambda: state)
        counter = builder.fresh_name("t")
        # Bounds that are full of minima would only slow the prover down.
        plain = not self.peel or all(call.divides for bound in (start, stop) for call in bound.calls())
        inside = scope.counting(counter, *((start, stop) if plain else (ZERO, self.axis.extent // self.width)))
        if self.window:
            start = simplify(maximum(start, self.window[0]), scope.ranges)
            stop = simplify(minimum(stop, self.window[1]), scope.ranges)
        return builder.loop(counter, start, stop, state, lambda carried: visit(inside, Expr.of(counter), carried))


def sweep_all(builder: KernelBuilder, sweeps: Sequence[Sweep], scope: Scope, state: Values, step: Step) -> Values:
    """Nest the sweeps, outermost first."""
    if not sweeps:
        return step(scope, state)
    return sweeps[0].build(builder, scope, state, lambda inside, now: sweep_all(builder, sweeps[1:], inside, now, step))
