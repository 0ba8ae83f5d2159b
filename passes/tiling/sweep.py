"""Walk one axis in tiles: whole tiles without masks, then a masked tail."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

from toroid.dialects.core.fields import Axis
from toroid.dialects.index import ZERO, Expr, maximum, minimum, simplify
from toroid.dialects.kernel import LANES
from toroid.passes.builder import Values
from toroid.passes.tiling.builder import KernelBuilder, Scope

Step = Callable[[Scope, Values], Values]
"""Builds one iteration: takes the carried state, and returns the next."""

_MAX_PIECES = 6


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
    place: Callable[[Scope, Expr], Scope] | None = None
    """Gives the nest's axes their values at a position, where the swept axis is not one of them."""

    @property
    def tiles(self) -> Expr:
        return self.axis.extent.ceildiv(self.width)

    def build(self, builder: KernelBuilder, scope: Scope, state: Values, step: Step) -> Values:
        whole = self.axis.extent // self.width
        if self.width > 1:
            scope = scope.with_lane(self.lane, self.width)
        if not self.peel:
            return self._piece(builder, scope, ZERO, self.tiles, state, step, masked=whole != self.tiles)
        if (interior := self._interior(whole, scope)) is not None:
            low, high, holding = interior
            state = self._piece(builder, scope, ZERO, low, state, step)
            state = self._piece(builder, scope, low, high, state, step, holding=holding)
            state = self._piece(builder, scope, high, whole, state, step)
        for start, stop in pairwise(self._borders(whole) if interior is None else ()):
            state = self._piece(builder, scope, start, stop, state, step)
        if whole != self.tiles:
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
            position = tile * self.width + (LANES[self.lane] if self.width > 1 else 0)
            inside = inside.at(self.axis.name, position)
            inside = inside.masked([self.axis.extent - 1 - position]) if masked else inside
            inside = inside.assuming(map(inside.index, holding)) if holding else inside
            return step(inside if self.place is None else self.place(inside, position), carried)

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
