"""Every heuristic, as a method to override. A choice changes speed, never a result's meaning.

This file has the questions that both pipelines ask; `cpu.py` and `gpu.py` have the rest. Sizes here are plain
integers: where a size is symbolic, a typical value stands in for it. Costs count simple instructions, as the
function table does.
"""

from __future__ import annotations

from dataclasses import dataclass

from toroid.dialects.target import Gpu, Target
from toroid.passes.choices.cpu import CpuChoices, MatmulBlocking
from toroid.passes.choices.gpu import GpuChoices, GpuTile, ReductionForm, ReductionShape

__all__ = [
    "Choices",
    "FusionCandidate",
    "GpuTile",
    "InlineCandidate",
    "MatmulBlocking",
    "ReductionForm",
    "ReductionShape",
]


@dataclass(frozen=True)
class InlineCandidate:
    """A tensor that could be computed where it is read, and never stored."""

    cost: int
    """Of one element."""
    evaluations: float
    """How many times each element would be computed."""
    sites: int
    """How many copies of its formula there would be."""
    reads: int
    """How many tensors of about its own size it is computed from."""
    feeds_contraction: bool
    on_gpu: bool


@dataclass(frozen=True)
class FusionCandidate:
    """Two nests that may legally become one."""

    vertical: bool
    """Whether the second reads a result of the first. Otherwise they read a common tensor."""
    ops: int
    iterations: int
    """Of the outer axes that they would share."""
    demotes_axes: bool
    """Whether some parallel axis of either would become an inner loop."""
    buried_length: int
    """The length of the longest loop that would then lie inside such an axis, or zero."""
    work: int
    on_gpu: bool


class Choices(CpuChoices, GpuChoices):
    """The default heuristics for a CPU and a GPU. Subclass it, and pass an instance as the `choices` option."""

    def __init__(self, target: Target | None = None, gpu: Gpu | None = None) -> None:
        CpuChoices.__init__(self, target)
        GpuChoices.__init__(self, gpu)

    def should_inline(self, candidate: InlineCandidate) -> bool:
        repeated = candidate.cost * (candidate.evaluations - 1)
        if not candidate.on_gpu:
            return repeated <= 8
        if (candidate.reads - 1) * (candidate.sites - 1) > 2:  # more traffic than storing it and loading it back
            return False
        # A GPU has arithmetic to spare while it waits for memory, and a launch costs microseconds.
        return repeated <= 64 or (candidate.sites <= 2 and candidate.cost <= 40 and not candidate.feeds_contraction)

    def should_fuse(self, candidate: FusionCandidate) -> bool:
        if candidate.on_gpu:
            few = candidate.iterations < self.gpu.multiprocessors // 2 and not self.cooperative
            starves = candidate.buried_length > 8 or (few and candidate.work > candidate.iterations << 20)
        else:
            starves = candidate.iterations < self.target.cores and candidate.work > 2 * self._WORK_PER_THREAD
        return candidate.ops <= 160 and not (candidate.demotes_axes and starves)

    def split_factor(self, shape: ReductionShape, on_gpu: bool) -> int:
        """Into how many independent pieces to cut each reduction, for a second stage to combine."""
        if on_gpu:
            return self.reduction_pieces(shape) if self.reduction_form(shape) == "split" else 1
        few = shape.outputs < self.target.cores and shape.length >= self._WORK_PER_THREAD
        return 8 * self.target.cores if few else 1
