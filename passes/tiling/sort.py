"""Sort a row in memory, a tile at a time.

It is a bitonic network whose comparisons all point one way, so the lanes past the end can count as the largest
key and never be stored. Comparisons between tiles are a minimum and a maximum of whole tiles; those within one
are left to `kernel.sort`.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from toroid.dialects import kernel
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.types import dtype_of, tile_of
from toroid.dialects.elem.term import Term
from toroid.dialects.index import ZERO, Expr, maximum, simplify
from toroid.dialects.kernel import LANES, joined_shape
from toroid.passes.builder import Values
from toroid.passes.tiling.builder import KernelBuilder, Scope
from toroid.passes.tiling.sweep import Sweep


@dataclass(frozen=True)
class RowSort:
    builder: KernelBuilder
    buffer: SSAValue
    start: Expr
    length: Expr
    width: int

    def build(self, scope: Scope) -> None:
        builder, tiles = self.builder, self.length.ceildiv(self.width)
        if tiles.constant is not None and tiles.constant <= 1:
            self._sort_each_tile(scope)
            return
        builder.forget(self.buffer)
        self._sort_each_tile(scope)
        levels, scope = builder.bit_length(maximum(tiles - 1, 0), scope)

        def merge(inside: Scope, level: Expr, _: Values) -> Values:
            one = builder.term(builder.constant(1, DType.I64))
            run = one << builder.term(builder.value(level, inside))
            self._exchange(inside, run + run - 1, mirrored=True)

            def halve(deeper: Scope, step: Expr, _: Values) -> Values:
                self._exchange(deeper, run >> builder.term(builder.value(step + 1, deeper)), mirrored=False)
                return ()

            builder.repeat(level, inside, (), halve)
            self._sort_each_tile(inside)
            return ()

        builder.repeat(levels, scope, (), merge)
        builder.forget(self.buffer)

    def _offset(self, position: Expr, scope: Scope) -> Expr:
        """Not `scope.index`: these are the kernel's names, and an axis of the nest may have one of them too."""
        return simplify(self.start + position, scope.ranges)

    def _load(self, position: Expr, scope: Scope, ends: tuple[Expr, ...]) -> SSAValue:
        builder, dtype = self.builder, dtype_of(self.buffer)
        keys = builder.load(self.buffer, self._offset(position, scope), scope)
        keys = builder.where(ends, scope, keys, builder.constant(dtype.highest, dtype))
        return builder.broadcast(keys, joined_shape([tile_of(keys).shape, scope.shape_of([position])]))

    def _sort_each_tile(self, scope: Scope) -> None:
        def sort(inside: Scope, _: Values) -> Values:
            position = inside.axes["$key"]
            keys = self._load(position, inside, inside.masks[len(scope.masks) :])
            keys = self.builder.insert(kernel.SortOp.make([keys], [keys.type])).result
            self.builder.store(keys, self.buffer, self._offset(position, inside), inside)
            return ()

        Sweep(Axis("$key", self.length), self.width, peel=False).build(self.builder, scope, (), sort)

    def _exchange(self, scope: Scope, flips: Term, *, mirrored: bool) -> None:
        """Order each tile against the one whose number differs from its own by `flips`."""
        builder, tiles, lane = self.builder, self.length.ceildiv(self.width), Expr.of(LANES[0])

        def visit(inside: Scope, tile: Expr, _: Values) -> Values:
            number = builder.term(builder.value(tile, inside)) ^ flips
            partner, inside = builder.bind(number.value, 2 * tiles, inside, trusted=True)
            conditions = [partner - tile - 1, tiles - partner - 1]

            def order() -> Values:
                first = inside.assuming(conditions).with_lane(0, self.width)
                low = tile * self.width + lane
                high = partner * self.width + (self.width - 1 - lane if mirrored else lane)
                second = first.masked([self.length - 1 - high] if self.length % self.width != ZERO else [])
                pair = [self._load(low, first, ()), self._load(high, second, second.masks[len(first.masks) :])]
                builder.store(builder.apply("min", pair), self.buffer, self.start + low, first)
                builder.store(builder.apply("max", pair), self.buffer, self.start + high, second)
                return ()

            return builder.branch(conditions, order, tuple)

        builder.repeat(tiles, scope, (), visit)
