"""Operations across the lanes of tiles that are held in registers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from toroid.backends.llvm.printing.indices import Tile, row_positions, row_width
from toroid.backends.llvm.printing.vectors import Vectors, width_of
from toroid.dialects.elem.reductions import Reduction, State
from toroid.dialects.elem.term import Term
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


def columns_of(vectors: Vectors, tile: Tile) -> Tile:
    """The transpose of a tile that is no higher than it is wide."""
    (height, width), mixed, columns = tile.shape, interleaved(vectors, tile), []
    for at, first in (divmod(column * height, width) for column in range(width)):
        following = mixed[at + 1] if first + height > width else None
        columns.append(vectors.shuffle(mixed[at], following, range(first, first + height)))
    return Tile((width, height), columns)


def interleaved(vectors: Vectors, tile: Tile) -> list[Term]:
    """The elements column by column, in as many vectors as there are rows."""
    height, width, results = len(tile.rows), row_width(tile.shape), []
    for start in range(0, height * width, width):
        places = [divmod(start + lane, height) for lane in range(width)]
        result = vectors.shuffle(tile.rows[0], None, [column for column, _ in places])
        for at, row in enumerate(tile.rows[1:], 1):
            picks = [width + column if source == at else lane for lane, (column, source) in enumerate(places)]
            result = vectors.shuffle(result, row, picks)
        results.append(result)
    return results


def _line(tiles: Sequence[Tile], at: tuple[int, int], lane: int, length: int) -> list[State]:
    """The first rows along `lane1` or `lane2`, through a position, as a state for each."""
    places = [(at[0], step) if lane == 1 else (step, at[1]) for step in range(length)]
    return [[tile.row(*place) for tile in tiles] for place in places]


def _tiles(shape: TileShape, states: Sequence[State]) -> list[Tile]:
    return [Tile(shape, rows) for rows in zip(*states, strict=True)]


def _shuffled(vectors: Vectors, state: State, reduction: Reduction, lanes: Sequence[int]) -> State:
    """A lane past the end is the identity."""
    identities = reduction.identities([row.dtype for row in state])
    if reduction.name == "add" and state[0].dtype.is_float:
        # LLVM shifts zeros in with vexpand, which on AMD waits for the old value of its destination.
        identities = [-0.0]
    return [vectors.shuffle(row, row.like(identity), lanes) for row, identity in zip(state, identities, strict=True)]


def reduced(vectors: Vectors, tiles: Sequence[Tile], reduction: Reduction, lane: int, shape: TileShape) -> list[Tile]:
    def fold(state: State) -> State:
        while (width := width_of(state[0])) > 1:
            half = (width + 1) // 2
            halves = (_shuffled(vectors, state, reduction, range(start, start + half)) for start in (0, half))
            state = reduction.combine(*halves)
        return state

    if lane == 0:
        return _tiles(shape, [fold(state) for state in zip(*(tile.rows for tile in tiles), strict=True)])
    length = padded(tiles[0].shape, len(LANES))[-1 - lane]
    lines = (_line(tiles, at, lane, length) for at in row_positions(shape))
    return _tiles(shape, [functools.reduce(reduction.combine, line) for line in lines])


def scanned(vectors: Vectors, operands: Sequence[Tile], reduction: Reduction, lane: int) -> list[Tile]:
    tiles, carries = operands[: reduction.arity], operands[reduction.arity :]
    shape, carry_shape = tiles[0].shape, carries[0].shape
    width, length = row_width(shape), padded(shape, len(LANES))[-1 - lane]

    def scanned_row(at: tuple[int, int]) -> State:
        before: State = [vectors.splat(carry.row(*at), width) for carry in carries]
        if lane > 0:
            return functools.reduce(reduction.combine, _line(tiles, at, lane, at[2 - lane] + 1), before)
        state: State = [tile.row(*at) for tile in tiles]
        for distance in (1 << power for power in range((width - 1).bit_length())):
            earlier = [place - distance if place >= distance else width for place in range(width)]
            state = reduction.combine(_shuffled(vectors, state, reduction, earlier), state)
        return reduction.combine(before, state)

    results = _tiles(shape, list(map(scanned_row, row_positions(shape))))
    if lane > 0:
        ends = [_line(results, at, lane, length)[-1] for at in row_positions(carry_shape)]
    else:
        ends = [[vectors.shuffle(x.row(*at), None, [width - 1]) for x in results] for at in row_positions(shape)]
    return [*results, *_tiles(carry_shape, ends)]


def sorted_row(vectors: Vectors, row: Term) -> Term:
    """A bitonic network. Each merge first pairs lanes that mirror each other, and then ever closer ones."""
    width = width_of(row)
    for level in range(width.bit_length() - 1):
        for flips in [(2 << level) - 1, *(1 << power for power in reversed(range(level)))]:
            other = vectors.shuffle(row, None, [lane ^ flips for lane in range(width)])
            picks = [lane if lane < lane ^ flips else width + lane for lane in range(width)]
            row = vectors.shuffle(row.apply("min", other), row.apply("max", other), picks)
    return row


def dot(vectors: Vectors, lhs: Tile, rhs: Tile, addend: Tile) -> Tile:
    rows = []
    for left, total in zip(lhs.rows, addend.rows, strict=True):
        for step, right in enumerate(rhs.rows):
            factor, right = vectors.shuffle(left, None, [step]).cast(total.dtype), right.cast(total.dtype)
            total = factor.apply("fma", right, total) if total.dtype.is_float else total + factor * right
        rows.append(total)
    return Tile(addend.shape, rows)
