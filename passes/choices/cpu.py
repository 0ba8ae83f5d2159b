"""The heuristics for a CPU."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from toroid.dialects.core.instructions import Instruction
from toroid.dialects.core.machines import Target


@dataclass(frozen=True)
class MatmulShape:
    batch: int
    m: int
    n: int
    k: int
    element_bytes: int
    panel: int | None = None
    """The width of the panels that the right operand lies in, if it does."""
    alone: bool = False
    """Whether one thread does it all, as a step of a larger kernel."""
    packs_left: bool = False
    """Whether the left operand can't be read where it lies."""
    right_by_rows: bool = False
    """Whether each row of the right operand is contiguous."""


@dataclass(frozen=True)
class MatmulBlocking:
    """A program computes a block of the product, `depth` terms at a time, one register tile at a time."""

    tile_rows: int
    tile_columns: int
    row_tiles: int
    column_tiles: int
    depth: int


@dataclass(frozen=True)
class StreamTile:
    """Sums in registers for some rows and columns, `terms` at a time. The columns are as far apart as they can be."""

    rows: int
    streams: int
    """How many columns. It must divide their number."""
    terms: int
    columns: int
    """How many columns of each stream a program takes."""


def _ceildiv(a: int, b: int) -> int:
    return -(-a // b)


class CpuChoices:
    _WORK_PER_THREAD = 1 << 17

    def __init__(self, target: Target | None = None) -> None:
        self._target = target

    @cached_property
    def target(self) -> Target:
        """Looked up on first use, so that compiling for a GPU needs no LLVM."""
        return self._target or Target.named("host")

    def work_per_thread(self) -> int:
        """The least work that pays for waking a thread."""
        return self._WORK_PER_THREAD

    def work_per_program(self) -> int:
        """How many vector instructions a program gets, where a long axis is cut to make programs."""
        return 8192

    def strip_length(self, rows: int, row_bytes: int) -> int:
        """How many rows to finish while they are in cache. Zero leaves the tensor whole."""
        most = min(self.target.l2_bytes // 2 // max(row_bytes, 1), rows // (2 * self.target.cores))
        if most < 8 or rows * row_bytes < self.target.l2_bytes:
            return 0
        return next((length for length in range(most, most // 2, -1) if rows % length == 0), most)

    def computes_per_strip(self, tensor_bytes: int, evaluations: float) -> bool:
        """Whether the input of a stencil should never be stored, if each element is then computed so many times."""
        return tensor_bytes >= self.target.l2_bytes and evaluations <= 1.3

    def pooling_strip(self, rows: int, row_bytes: int) -> int:
        """How many rows of a pooling to finish while the product that they read is in cache. Zero is none."""
        most = min(self.target.l2_bytes // 2 // max(row_bytes, 1), rows // (4 * self.target.cores))
        return next((length for length in range(most, 0, -1) if rows % length == 0), 0)

    def pools_in_product(self, product_bytes: int, evaluations: float) -> bool:
        """Whether a product that is pooled should never be stored, if each element is then computed so many times."""
        return product_bytes >= 2 * self.target.cores * self.target.l2_bytes and evaluations <= 1.05

    def is_tiny(self, size: int) -> bool:
        """Whether a symbolic size that is typically this deserves code of its own."""
        return 2 <= size <= 8

    def is_short_row(self, length: int) -> bool:
        """Whether a masked row that is typically this long deserves code of its own."""
        return 2 <= length <= 128

    def prefetches(self, buffer_bytes: int) -> bool:
        return buffer_bytes >= 2 * self.target.l2_bytes

    def vector_lead(self) -> int:
        """How many bytes ahead to prefetch a large buffer that a loop reads or writes in order. Zero is none.

        On a Zen 5 the hardware alone falls behind as soon as the loop has some arithmetic.
        """
        return 4096 if self.target.cpu.startswith("znver") and self.target.vector_bytes == 64 else 0

    def stream_tile(self, shape: MatmulShape, weight_bytes: int, frozen: bool) -> StreamTile | None:
        """For a right operand whose terms lie along memory. None leaves the product to the other schedules.

        It gives that whenever a method that steers those is overridden.
        """
        lanes = self.target.vector_bytes // shape.element_bytes
        is_far = shape.batch * shape.n * shape.k * weight_bytes >= self.target.l2_bytes // 4
        if shape.m > (8 if frozen else 16) or shape.k < 8 * lanes or not is_far or self._is_steered:
            return None
        tile = self._streams(shape, lanes, spare=1)
        sums = tile.rows * tile.streams
        vectors = max(n for n in (1, 2, 4) if n == 1 or (sums * n <= 8 and shape.k >= 8 * n * lanes))
        return replace(tile, terms=vectors * lanes)

    def field_tile(self, shape: MatmulShape, frozen: bool) -> StreamTile | None:
        """The same where several weights share a byte or a word, and have not been packed. `terms` counts those."""
        is_few = shape.m <= self.target.vector_registers // (4 if frozen else 2)
        return self._streams(shape, 16, spare=2) if is_few and not self._is_steered else None

    def _streams(self, shape: MatmulShape, terms: int, spare: int) -> StreamTile:
        """Beside its sums, each stream needs so many spare vectors of terms."""
        vectors = self.target.vector_registers // _ceildiv(terms * shape.element_bytes, self.target.vector_bytes)
        rows = min(range(1, 7), key=lambda rows: _ceildiv(shape.m, rows) * (rows + 1))
        streams = next((n for n in (4, 3, 2) if (rows + spare) * n < vectors and shape.n % n == 0), 1)
        columns = max(shape.batch * shape.n // (4 * streams * self.target.cores), 1)
        return StreamTile(rows, streams, terms, min(1 << columns.bit_length() - 1, 2 * terms))

    def turns_squares(self, shape: MatmulShape, weight_bytes: int) -> bool:
        """Whether to transpose a right operand in registers, if its terms lie along memory and are too few to stream.

        Like `stream_tile`, it gives way to the methods that steer the other schedules.
        """
        lanes = self.target.vector_bytes // shape.element_bytes
        has_squares = shape.k % lanes == 0 and shape.k < 8 * lanes and shape.n >= lanes >= 8
        return has_squares and shape.m <= min(2 * weight_bytes, lanes // 2) and not self._is_steered

    def unpacked_rows(self, shape: MatmulShape) -> int:
        """How many rows share each unpacking of weights in registers. Zero unpacks them once, into a local."""
        bands = _ceildiv(shape.m, 3 * self.target.vector_registers // 16)
        return _ceildiv(shape.m, bands) if bands <= 2 and not self._is_steered else 0

    def stream_distance(self) -> int:
        """How many bytes ahead to prefetch a right operand that is read once, from front to back."""
        return 8192

    @property
    def _is_steered(self) -> bool:
        bypassed = ("matmul_blocking", "packs_ahead", "vector_widths", "work_per_program")
        return any(getattr(type(self), name) is not getattr(CpuChoices, name) for name in bypassed)

    def vector_panel(self, weight_bits: int, element_bytes: int) -> int:
        """How wide the panels of a frozen matrix are, if one row is multiplied with it. Zero leaves it where it lies.

        Weights of whole bytes are as quick to read in place, and a copy would double their memory.
        """
        return 4 * self.target.vector_bytes // element_bytes if weight_bits < 8 else 0

    def copies_weights(self, frozen_bytes: int) -> bool:
        """Whether a model of this size keeps its weights in panels too, which doubles their memory.

        Without the copy, a product of 40 rows takes up to half as long again, and one of 128 up to a tenth.
        """
        return frozen_bytes <= 1 << 30

    def scales_once(self, group: int) -> bool:
        """Whether to `distribute` a scale that so many weights share. It changes how the product rounds."""
        return group >= 8

    def dot_instruction(self, offered: Sequence[Instruction], shape: MatmulShape, frozen: bool) -> Instruction | None:
        """Of those that take a product's operands. None widens them, which needs no pass to interleave their terms."""

        def suits(each: Instruction) -> bool:
            # Processors with AMX issue their bf16 dot so slowly that two multiply-adds are quicker.
            is_slow = each.lhs.is_float and self.target.has("amx-bf16")
            fills_register = each.rows == 1 and each.columns * shape.element_bytes == self.target.vector_bytes
            return fills_register and shape.k >= each.depth and not is_slow

        suitable = filter(suits, offered if frozen or shape.m >= 32 else ())
        return max(suitable, key=lambda each: (each.depth, each.accumulates), default=None)

    def prefetch_distance(self, lines: int) -> int:
        """How many iterations ahead, for a loop that takes so many cache lines in each."""
        return max(32 // lines, 2)

    def vector_widths(self, element_bytes: int, cost: int) -> list[int]:
        """The tile widths to consider for a loop whose innermost body has this cost."""
        lanes = self.target.vector_bytes // element_bytes
        # A long chain of dependent instructions keeps a core busy only beside another.
        registers = (4, 2, 1) if cost <= 24 * (self.target.vector_registers // 16) else (2, 1) if cost <= 300 else (1,)
        return [lanes * count for count in registers] + [lanes // part for part in (2, 4) if lanes >= 2 * part]

    def jammed_rows(self, extent: int, sums: int, work: int) -> list[int]:
        """How many rows may go through a reduction together, if each has so many registers of sums.

        An extent of zero is symbolic.
        """
        most = min(extent, 8, self.target.vector_registers // 2 // sums) if work >= 8 * self._WORK_PER_THREAD else 0
        # A tail is one more copy of the body, and threads share the tiles.
        heights = range(2, most + 1)
        return [height for height in heights if extent % height == 0] or list(heights[-1:])

    def parts_images(self, shape: MatmulShape, length: int) -> bool:
        """Whether a product's rows are taken an image of this length at a time, where its result runs along them.

        The tails of each image cost less than scattering the result, unless the sum is far longer.
        """
        return length > 16 and shape.k <= 64 * length

    def packs_ahead(self, repeats: int, scrambled: bool) -> bool:
        """Whether a right operand gets a kernel of its own to pack it, where so many programs would each pack it."""
        return scrambled or repeats >= 4

    def commutes_product(self, shape: MatmulShape) -> bool:
        """Whether to pack the left operand for a dot instruction, and leave an unfrozen right one where it lies."""
        is_far = shape.n * shape.k * shape.element_bytes >= self.target.l2_bytes
        return shape.batch == 1 and 8 < shape.m <= shape.n // 2 and shape.k >= 256 and is_far

    def commutes_wide_product(self, shape: MatmulShape) -> bool:
        """Whether to do that without a dot instruction too. A transposition takes as long as some twenty rows do.

        Like `stream_tile`, it gives way to the methods that steer the other schedules.
        """
        lanes = self.target.vector_bytes // shape.element_bytes
        idle = -shape.m % (lanes if shape.m <= lanes else 2 * lanes)
        return 12 < shape.m <= 64 and 4 * idle < min(shape.m, 32) and not self._is_steered

    def takes_winograd(self, shape: MatmulShape) -> bool:
        """Whether a frozen 3x3 convolution becomes these 16 products. It changes how the convolution rounds.

        Their operands and results are four times the size of its own, which only many channels or the cache can repay.
        """
        traffic = shape.batch * shape.m * (shape.k + shape.n) * shape.element_bytes
        fewest = 32 if traffic <= 16 * self.target.l2_bytes else 64
        return shape.m >= 32 and shape.k * shape.n >= fewest * (shape.k + shape.n)

    def product_strip(self, first: MatmulShape, second: MatmulShape) -> int:
        """How many rows to take through two products at a time. Zero stores the first product whole."""
        size, row_bytes = first.element_bytes, 2 * first.n * first.element_bytes
        operands = (first.k * first.n + second.k * second.n) * size
        if (
            first.n < max(first.k, second.n)
            or second.m < 8
            or operands > max(self.target.l2_bytes // 2, second.m * row_bytes // 8)
        ):
            return 0
        strips = max(
            _ceildiv(second.m, min(max(self.target.l2_bytes // 4 // row_bytes, 48), 132)),
            _ceildiv(self.target.cores, second.batch),
        )
        return _ceildiv(second.m, strips) if second.m >= 8 * strips else 0

    def column_blocks(self, second: MatmulShape) -> tuple[int, int]:
        """For a strip's second product: to what multiple to `trim` its sum, and in what blocks to take it `online`.

        Zero leaves that step out. Blocks pay once the strip's rows no longer stay in cache.
        """
        granule = 4 * self.target.vector_bytes // second.element_bytes
        return granule if second.k >= 2 * granule else 0, 1024 if second.k > 1024 else 0

    def masked_block(self, rows: int, keys: int) -> int:
        """In what steps `trim-masked` shortens the keys of so many queries. It must divide them. Zero is none."""
        blocks = (block for block in (64, 32, 16) if keys % block == 0)
        return next(blocks, 0) if keys >= max(512, 4 * rows) else 0

    def matmul_alternatives(self, shape: MatmulShape, guess: MatmulBlocking) -> list[MatmulBlocking]:
        """For `autotune` to race against the guess. They keep its panels, which may have been packed already."""
        lanes, high = self.target.vector_bytes // shape.element_bytes, guess.tile_rows * guess.row_tiles
        shorter = max(guess.tile_rows - 1, 1)
        others = [
            replace(guess, depth=min(2 * guess.depth, _ceildiv(shape.k, lanes) * lanes)),
            replace(guess, column_tiles=min(2 * guess.column_tiles, _ceildiv(shape.n, guess.tile_columns))),
            replace(guess, row_tiles=_ceildiv(guess.row_tiles, 2)),
            replace(guess, tile_rows=shorter, row_tiles=_ceildiv(high, shorter)),
        ]
        return [each for each in dict.fromkeys(others) if each != guess]

    def matmul_blocking(self, shape: MatmulShape) -> MatmulBlocking | None:
        """None leaves the product to the ordinary vectoriser, which packs nothing."""
        batch, m, n, k, element_bytes = shape.batch, shape.m, shape.n, shape.k, shape.element_bytes
        lanes, registers = self.target.vector_bytes // element_bytes, self.target.vector_registers
        rereads_little = m == 1 or (m < 4 and 2 * n * k * element_bytes <= self.target.l2_bytes)
        if rereads_little or 2 * n < lanes:
            return None

        def tile_time(tile: tuple[int, int]) -> float:
            rows, vectors = tile  # two loads and two multiply-adds a cycle, each of those taking four
            # So eight accumulators are just enough, and any delay stalls them.
            cycles = max(rows * vectors, rows + vectors, 9) + 0.4 * (rows + vectors)
            return _ceildiv(m, rows) * _ceildiv(n, vectors * lanes) * cycles

        # A tile needs its accumulators, a row of the right operand, and an element or two of the left.
        # On AArch64, LLVM loads the whole column of the left at once.
        whole_column = self.target.triple.startswith(("aarch64", "arm64"))
        shapes = itertools.product(range(2, 9), (1, 2, 4))  # LLVM scalarises a vector of three registers
        tiles = [(r, v) for r, v in shapes if (r + 1) * v + (r if whole_column else 2) <= registers]
        packed = [tile for tile in tiles if tile[1] * lanes == shape.panel]
        rows, vectors = min(packed or tiles, key=tile_time)
        columns = vectors * lanes
        # Deep slices add fewer partial sums, and read the left operand in longer runs. But a panel should stay in the
        # first level of cache if the second holds packed bands, or if packing it from far rows is much of the work.
        cached = self.target.l1_bytes // (columns * element_bytes)
        shallow = shape.packs_left or (shape.right_by_rows and m < 96)
        deepest = cached if shallow else max(cached, 704)
        depth = _ceildiv(k if k <= deepest else _ceildiv(k, _ceildiv(4 * k, 3 * deepest)), lanes) * lanes
        row_tiles, column_tiles = _ceildiv(m, rows), _ceildiv(n, columns)
        if shape.right_by_rows and m <= 8 and batch >= self.target.cores and n * element_bytes <= 512 and k >= 256:
            # Shallow slices read the right operand, such as a cache's values, in the order of memory.
            return MatmulBlocking(rows, columns, row_tiles, column_tiles, 64)
        streams_left = m * k * element_bytes > 4 * self.target.l2_bytes
        widest = max(3 * cached // (4 * depth), 4 if shape.packs_left else 2 if streams_left else 1)
        fewest, cores = _ceildiv(m, 400), 1 if shape.alone else self.target.cores

        def block_time(block: tuple[int, int]) -> float:
            high, wide = block
            programs = batch * _ceildiv(row_tiles, high) * _ceildiv(column_tiles, wide)
            fetches = 32 * (high * rows + wide * columns)
            return _ceildiv(programs, cores) * (high * rows * wide * columns + fetches)

        heights = [_ceildiv(row_tiles, parts) for parts in range(fewest, fewest + cores)]
        high, wide = min(((h, w) for h in heights for w in range(1, min(widest, column_tiles) + 1)), key=block_time)
        return MatmulBlocking(rows, columns, high, wide, depth)
