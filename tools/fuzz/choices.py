"""Heuristics that answer at random."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import get_args

from toroid.dialects.core.machines import MACHINES
from toroid.passes.choices import (
    Choices,
    FusionCandidate,
    GpuTile,
    InlineCandidate,
    MatmulBlocking,
    MatmulShape,
    ReductionShape,
    StreamTile,
)
from toroid.passes.choices.gpu import ReductionForm


class ErraticChoices(Choices):
    """Any choice must give the same result. These reach, on small tensors, what defaults keep for large ones."""

    def __init__(self, seed: int, *, trims: bool = False) -> None:
        self.seed, self.random, self.trims = seed, random.Random(seed), trims
        super().__init__(self.random.choice(list(MACHINES.values())))

    def should_inline(self, candidate: InlineCandidate) -> bool:
        return candidate.cost * candidate.evaluations < 2000 and self.random.random() < 0.5

    def can_fuse(self, candidate: FusionCandidate) -> bool:
        return self.random.random() < 0.8

    def can_fuse_horizontally(self, candidate: FusionCandidate) -> bool:
        return True

    def fusion_score(self, candidate: FusionCandidate) -> float:
        return self.random.random()

    def splits_axis(self, inner_extent: int, innermost: bool) -> bool:
        return self.random.random() < 0.8

    def strip_length(self, rows: int, row_bytes: int) -> int:
        return self.random.choice([2, 3, 4])

    def computes_per_strip(self, tensor_bytes: int, evaluations: float) -> bool:
        return evaluations < 20

    def prefetches(self, buffer_bytes: int) -> bool:
        return True

    def vector_lead(self) -> int:
        return 256

    def parts_images(self, shape: MatmulShape, length: int) -> bool:
        return length > 1

    def fewest_in_launch(self) -> int:
        return 2

    def split_factor(self, shape: ReductionShape, on_gpu: bool) -> int:
        return self.random.choice([1, 1, 1, 3, 4])

    def work_per_thread(self) -> int:
        return 1

    def work_per_program(self) -> int:
        return self.random.choice([1, 50, 10_000])

    def vector_widths(self, element_bytes: int, cost: int) -> list[int]:
        return [self.random.choice([2, 4, 8, 32])]

    def packs_ahead(self, repeats: int, scrambled: bool) -> bool:
        return self.random.random() < 0.3

    def commutes_product(self, shape: MatmulShape) -> bool:
        return self.random.random() < 0.3

    def commutes_wide_product(self, shape: MatmulShape) -> bool:
        return True

    def product_strip(self, first: MatmulShape, second: MatmulShape) -> int:
        return self.random.choice([0, 2, 3, 8])

    def column_blocks(self, second: MatmulShape) -> tuple[int, int]:
        return self.random.choice([0, 2, 8]) if self.trims else 0, self.random.choice([0, 3, 16])

    def trims_columns(self, second: MatmulShape) -> bool:
        return self.trims and self.random.random() < 0.7

    def product_pieces(self, shape: MatmulShape, on_gpu: bool) -> int:
        return self.random.choice([1, 1, 1, 1, 1, 2, 3])

    def product_rows(self, first: MatmulShape, second: MatmulShape) -> int:
        return self.random.choice([0, 16, 16])

    def recomputes_product(self, shape: MatmulShape, on_gpu: bool) -> bool:
        return self.random.random() < 0.7

    def merges_products(self, shapes: Sequence[MatmulShape], frozen: bool, on_gpu: bool) -> bool:
        return self.random.random() < 0.7

    def matmul_blocking(self, shape: MatmulShape) -> MatmulBlocking | None:
        lanes, choose = self.target.vector_bytes // shape.element_bytes, self.random.choice
        sizes = (choose([1, 3, 6]), lanes * choose([1, 2]), choose([1, 2, 5]), choose([1, 2]), lanes * choose([1, 3]))
        return choose([MatmulBlocking(*sizes)] * 3 + [None])

    def stream_tile(self, shape: MatmulShape, weight_bytes: int, frozen: bool) -> StreamTile | None:
        choose = self.random.choice
        return choose([StreamTile(choose([1, 2, 3]), choose([1, 2, 3]), choose([2, 8]), choose([1, 4])), None, None])

    def field_tile(self, shape: MatmulShape, frozen: bool) -> StreamTile | None:
        return self.stream_tile(shape, 1, frozen)

    def masked_block(self, rows: int, keys: int) -> int:
        return self.random.choice([1, 2, 4]) if self.trims else 0

    def reduction_form(self, shape: ReductionShape) -> ReductionForm:
        """The same shape must get the same answer, since it is asked for more than once."""
        forms: tuple[ReductionForm, ...] = get_args(ReductionForm)
        return random.Random(repr((self.seed, shape))).choice(forms)

    def reduction_pieces(self, shape: ReductionShape) -> int:
        return random.Random(repr((self.seed, shape))).choice([2, 4])

    def pointwise_tiles(self, extents: Sequence[int], element_bytes: int, cost: int) -> list[GpuTile]:
        return [self._gpu_tile(extents)]

    def reduction_tiles(self, shape: ReductionShape, form: ReductionForm, element_bytes: int) -> list[GpuTile]:
        rows, length = self._gpu_tile([shape.outputs, shape.length]).shape
        return [GpuTile((rows, min(1 << (shape.length - 1).bit_length(), 256) if form == "persistent" else length), 4)]

    def matmul_tiles(self, shape: MatmulShape) -> list[GpuTile]:
        return self.random.choice([[GpuTile(tuple(self.random.choices([16, 32], k=3)), 4)]] * 3 + [[]])

    def uses_descriptor(self, feeds_dot: bool) -> bool:
        return self.random.random() < 0.7

    def _gpu_tile(self, extents: Sequence[int]) -> GpuTile:
        """Triton's interpreter is slow for each tile, so each extent is cut into a few at most."""
        widest = {1: 4096, 2: 64, 3: 16}[len(extents)]
        sizes = [min(max((1 << (n - 1).bit_length()) >> self.random.randint(0, 2), 1), widest) for n in extents]
        return GpuTile(tuple(sizes), self.random.choice([1, 4]))
