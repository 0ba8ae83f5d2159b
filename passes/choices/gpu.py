"""The heuristics for a GPU. They follow from its documented limits; none has been tuned on one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from toroid.dialects.core.machines import Gpu
from toroid.passes.choices.cpu import MatmulShape

ReductionForm = Literal["persistent", "looped", "split", "cooperative"]

_LOAD_BYTES = 16
"""The most that a thread loads with one instruction."""
_SECTOR_ROW = 32
"""How many neighbouring outputs a program takes, where its reduction steps across memory."""


@dataclass(frozen=True)
class ReductionShape:
    outputs: int
    length: int
    inner: bool
    """Whether the reduced elements lie side by side in memory."""


@dataclass(frozen=True)
class GpuTile:
    """What one program takes at a time. Each size is a power of two."""

    shape: tuple[int, ...]
    warps: int
    stages: int = 1


def power_of_two_above(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def _power_of_two_below(size: int) -> int:
    return 1 << max(size, 1).bit_length() - 1


class GpuChoices:
    """Methods that give several tiles put the best guess first. `autotune` times them all."""

    cooperative = False
    """Whether programs may wait for each other. That form of reduction has never run on a GPU."""

    def __init__(self, gpu: Gpu | None = None) -> None:
        self._gpu = gpu

    @cached_property
    def gpu(self) -> Gpu:
        """Looked up on first use, so that compiling for a CPU never starts CUDA."""
        return self._gpu or Gpu.named("host")

    def reduction_form(self, shape: ReductionShape) -> ReductionForm:
        """Persistent holds a whole row in registers. Split and cooperative share a row among programs."""
        if shape.length <= (1024 if shape.inner else 64):
            return "persistent"
        if self.reduction_pieces(shape) == 1:
            return "looped"
        return "cooperative" if self.cooperative else "split"

    def reduction_pieces(self, shape: ReductionShape) -> int:
        """Among how many programs to share each row."""
        programs = shape.outputs if shape.inner else math.ceil(shape.outputs / _SECTOR_ROW)
        if programs >= self.gpu.multiprocessors // 2:
            return 1
        shortest = 8192 if shape.inner else 256
        pieces = min(4 * self.gpu.multiprocessors // programs, shape.length // shortest)
        return _power_of_two_below(pieces) if pieces >= 4 else 1

    def takes_one_pass(self, shape: ReductionShape) -> bool:
        """Whether a variance or a softmax should read its row once, at the price of more arithmetic."""
        return self.reduction_form(shape) != "persistent"

    def pointwise_tiles(self, extents: Sequence[int], element_bytes: int, cost: int) -> list[GpuTile]:
        """For one to three groups of axes, outermost first."""
        lanes = 1024 if cost <= 400 else 512
        while lanes > 256 and math.prod(extents) < lanes * self.gpu.multiprocessors:
            lanes //= 2
        tiles = []
        for budget in (lanes, lanes * 2, lanes // 2, lanes * 4):
            shape = [1] * len(extents)
            while math.prod(shape) < budget and (short := [d for d, n in enumerate(extents) if shape[d] < n]):
                shape[min(reversed(short), key=shape.__getitem__)] *= 2
            tiles.append(self._tile(shape, element_bytes, most_warps=4 if budget <= 1024 else 8))
        return tiles

    def reduction_tiles(self, shape: ReductionShape, form: ReductionForm, element_bytes: int) -> list[GpuTile]:
        """Each is so many outputs by so much of their rows. A persistent tile must hold the whole row."""
        whole, outputs = power_of_two_above(shape.length), power_of_two_above(shape.outputs)
        tiles = []
        for budget in (2048, 1024, 4096):
            if form == "persistent":
                length = whole
            else:
                length = min(whole, budget if shape.inner else budget // min(outputs, _SECTOR_ROW))
            rows = min(max(budget // length, 1), outputs)
            fewest = max(256 // length, 1) if shape.inner else _SECTOR_ROW
            while rows > fewest and shape.outputs < rows * 2 * self.gpu.multiprocessors:
                rows //= 2
            tiles.append(self._tile([rows, length], element_bytes, most_warps=8))
        return tiles

    def matmul_tiles(self, shape: MatmulShape) -> list[GpuTile]:
        """Each is rows, columns and depth, all at least 16. With none, the product is an ordinary reduction."""
        batch, m, n, k, element_bytes = shape.batch, shape.m, shape.n, shape.k, shape.element_bytes
        if min(m, n) < 4:
            return []
        narrow = element_bytes < 4
        sides = [(128, 128), (64, 128), (64, 64), (32, 64), (32, 32)][0 if narrow else 2 :]
        filling = [s for s in sides if batch * math.ceil(m / s[0]) * math.ceil(n / s[1]) >= self.gpu.multiprocessors]
        crowded = 128 * 128 if narrow or self.splits_factors() else 64 * 64  # four warps would spill
        shallowest = 32 if element_bytes == 1 else 16
        tiles, deepest = [], 128 // element_bytes if narrow else 32 if self.splits_factors() else 16
        for rows, columns in [*filling, *reversed(sides)]:
            wanted = zip((rows, columns, deepest), (m, n, k), strict=True)
            rows, columns, depth = (max(min(side, power_of_two_above(size)), 16) for side, size in wanted)
            depth = max(depth, shallowest)
            stages = max(min(self.gpu.shared_bytes // ((rows + columns) * depth * element_bytes) - 1, 3), 1)
            tiles.append(GpuTile((rows, columns, depth), 8 if rows * columns >= crowded else 4, stages))
        return tiles

    def splits_factors(self) -> bool:
        """Whether an f32 dot runs on tensor cores, as six dots of bf16. That has never been timed, so it does not."""
        return False

    def product_rows(self, first: MatmulShape, second: MatmulShape) -> int:
        """How many rows a program takes through two products: a power of two. Zero stores the first product whole."""
        narrow = max(first.k, second.n) <= 128 and first.n >= max(first.k, second.n)
        # Hopper's tensor cores take 64 rows at once. Without them, so many would spill.
        is_tall = self.splits_factors() and second.batch * second.m >= 48 * self.gpu.multiprocessors
        is_tall |= max(first.element_bytes, second.element_bytes) < 4
        most = 64 if is_tall else 32 if max(first.k, second.n) <= 64 else 16
        return 0 if not narrow or second.m < 16 else min(_power_of_two_below(second.m), most)

    def strip_tiles(self, rows: int) -> list[GpuTile]:
        """Each is those rows, by so many columns of the first product."""
        shapes = ((64, 4), (32, 4), (64, 8)) if self.splits_factors() or rows >= 64 else ((32, 8), (64, 8), (32, 4))
        return [GpuTile((rows, columns), warps, 2) for columns, warps in shapes]

    def trims_columns(self, second: MatmulShape) -> bool:
        """Whether a strip on a GPU should `trim` its second product's sum to what a mask lets through."""
        return second.k >= 128

    def leaves_convolutions_to_library(self) -> bool:
        """Otherwise they are products of windows, as on a CPU. They always are under `fallback="error"`."""
        return True

    def leaves_attention_to_library(self) -> bool:
        """For `scaled_dot_product_attention` under `torch.compile`. It is never left under `fallback="error"`."""
        return True

    def scan_piece(self, shape: ReductionShape) -> int:
        """How long the pieces of a scan are, each for a program of its own. Zero leaves it whole."""
        programs, length = (shape.outputs, 4096) if shape.inner else (math.ceil(shape.outputs / _SECTOR_ROW), 256)
        return length if programs < self.gpu.multiprocessors // 2 and shape.length >= 8 * length else 0

    def grouped_rows(self, shape: MatmulShape, tile: GpuTile) -> int:
        """How many rows of a product to finish with each column tile before the next, so that both stay in L2.

        Zero takes whole rows of tiles in turn. It must divide the rows, and be a multiple of the tile's.
        """
        is_far = shape.n * shape.k * shape.element_bytes >= 16 << 20
        groups = (tiles * tile.shape[0] for tiles in (8, 4, 2) if shape.m % (tiles * tile.shape[0]) == 0)
        return next(groups, 0) if is_far else 0

    def shares_launch(self, programs: int) -> bool:
        """Whether a kernel is so small that its launch costs as much as its work."""
        return programs <= 8 * self.gpu.multiprocessors

    def fewest_in_launch(self) -> int:
        return 2

    def uses_descriptor(self, feeds_dot: bool) -> bool:
        """Whether to load a strided block by TMA. It lands in shared memory, which is where a dot wants it."""
        return feeds_dot and self.gpu.has_descriptors

    def _tile(self, shape: Sequence[int], element_bytes: int, most_warps: int) -> GpuTile:
        """With few enough warps that each thread has a full load to make."""
        warps = math.prod(shape) * element_bytes // (_LOAD_BYTES * self.gpu.warp_size)
        return GpuTile(tuple(shape), min(_power_of_two_below(warps), most_warps))
