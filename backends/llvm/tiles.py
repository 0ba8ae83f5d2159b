"""Operations across the lanes of tiles that are held in registers."""

from __future__ import annotations

import functools

from toroid.backends.llvm.indices import Tile, row_positions, row_width
from toroid.backends.llvm.vectors import Vectors, width_of
from toroid.dialects.elementwise.reductions import Reduction
from toroid.dialects.elementwise.term import Term
from toroid.dialects.kernel import LANES, TileShape, padded


def broadcast(vectors: Vectors, tile: Tile, shape: TileShape) -> Tile:
    wide = Tile(tile.shape, [vectors.splat(row, row_width(shape)) for row in tile.rows])
    return Tile(shape, [wide.row(*at) for at in row_positions(shape)])


def transposed(vectors: Vectors, tile: Tile) -> Tile:
    """Of a square whose side is a power of two. Each round swaps the off-diagonal blocks of one size."""
    rows, side = list(tile.rows), len(tile.rows)
    for block in (1 << power for power in range(side.bit_length() - 1)):
        upper = [side + lane - block if lane & block else lane for lane in range(side)]
        lower = [side + lane if lane & block else lane + block for lane in range(side)]
        for at in (at for at in range(side) if not at & block):
            pair = rows[at], rows[at + block]
            rows[at], rows[at + block] = vectors.shuffle(*pair, upper), vectors.shuffle(*pair, lower)
    return Tile(tile.shape, rows)


def _line(tile: Tile, at: tuple[int, int], lane: int, length: int) -> list[Term]:
    """The first rows along `lane1` or `lane2`, through a position."""
    return [tile.row(at[0], step) if lane == 1 else tile.row(step, at[1]) for step in range(length)]


def reduced(vectors: Vectors, tile: Tile, reduction: Reduction, lane: int, shape: TileShape) -> Tile:
    def combine(left: Term, right: Term) -> Term:
        return left.apply(reduction.function, right)

    def fold(row: Term) -> Term:
        while (width := width_of(row)) > 1:
            half = (width + 1) // 2
            upper = vectors.shuffle(row, row.like(reduction.identity(row.dtype)), range(half, 2 * half))
            row = combine(vectors.shuffle(row, None, range(half)), upper)
        return row

    if lane == 0:
        return Tile(shape, [fold(row) for row in tile.rows])
    length = padded(tile.shape, len(LANES))[-1 - lane]
    return Tile(shape, [functools.reduce(combine, _line(tile, at, lane, length)) for at in row_positions(shape)])


def scanned(vectors: Vectors, tile: Tile, carry: Tile, reduction: Reduction, lane: int) -> tuple[Tile, Tile]:
    def combine(left: Term, right: Term) -> Term:
        return left.apply(reduction.function, right)

    if lane > 0:
        rows = [
            functools.reduce(combine, _line(tile, at, lane, at[2 - lane] + 1), carry.row(*at))
            for at in row_positions(tile.shape)
        ]
        result, length = Tile(tile.shape, rows), padded(tile.shape, len(LANES))[-1 - lane]
        return result, Tile(carry.shape, [_line(result, at, lane, length)[-1] for at in row_positions(carry.shape)])
    rows, carries, width = [], [], row_width(tile.shape)
    for row, before in zip(tile.rows, carry.rows, strict=True):
        for distance in (1 << power for power in range((width - 1).bit_length())):
            earlier = [at - distance if at >= distance else width for at in range(width)]
            row = combine(vectors.shuffle(row, row.like(reduction.identity(row.dtype)), earlier), row)
        rows.append(combine(before, row))
        carries.append(combine(before, vectors.shuffle(row, None, [width - 1])))
    return Tile(tile.shape, rows), Tile(carry.shape, carries)


def dot(vectors: Vectors, lhs: Tile, rhs: Tile, addend: Tile) -> Tile:
    rows = []
    for left, total in zip(lhs.rows, addend.rows, strict=True):
        for step, right in enumerate(rhs.rows):
            factor = vectors.shuffle(left, None, [step])
            total = factor.apply("fma", right, total) if total.dtype.is_float else total + factor * right
        rows.append(total)
    return Tile(addend.shape, rows)
