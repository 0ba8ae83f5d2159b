"""Cut a long reduction or product with few results into pieces that threads or programs can share.

%s = loop.nest () ...                        schedule.nest "sum_1000000" in "split-reductions" {
  loop.for (i < 1000000) reduce [add]   =>     schedule.rfactor i pieces 16
    ... %x[i]                                }
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.fields import count
from toroid.passes.analysis.contractions import Product
from toroid.passes.analysis.nests import (
    runs_along_memory,
)
from toroid.passes.choices import Choices, ReductionShape
from toroid.passes.context import choices_of
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.rfactor import only_reduction
from toroid.passes.steps.scheduler import Scheduler
from toroid.passes.tuning import fastest, is_tuning

_GRANULE = 16
"""A GPU loads several elements at once only from a piece that starts at a multiple of this."""


@dataclass(frozen=True)
class SplitReductions(ModulePass):
    """Split reductions that have too few results to occupy the machine."""

    name = "split-reductions"

    gpu: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Scheduler(ctx, op, self.name, on_gpu=self.gpu).run(partial(self._choose, ctx, choices_of(ctx, op)))

    def _choose(self, ctx: Context, choices: Choices, draft: Draft) -> None:
        nest, entry, reduction = draft.op, draft.program.entry, only_reduction(draft.op)
        if draft.program.fixes_order:
            return
        if (product := Product.of(nest)) is not None and reduction is not None:
            _split_product(draft, product, choices.product_pieces(product.shape(entry), self.gpu))
        if not isinstance(reduction, loop.ForOp):
            return
        outputs, length = (entry.estimate(count(each.axes.data)) for each in (nest, reduction))
        wanted = choices.split_factor(ReductionShape(outputs, length, runs_along_memory(reduction, entry)), self.gpu)
        if is_tuning(ctx, outputs * length) and length >= 64 * outputs:
            factors = {f"{n} pieces": n for n in (wanted, 1, choices.target.cores, 8 * choices.target.cores)}
            candidates = {label: partial(self._split_all, ctx.clone(), n) for label, n in factors.items()}
            wanted = factors[fastest(ctx, self, f"{outputs} reductions of {length}", entry, [nest], candidates)]
        self._split(wanted, draft)

    def _split_all(self, ctx: Context, wanted: int, piece: ModuleOp) -> None:
        Scheduler(ctx, piece, self.name, on_gpu=self.gpu).run(partial(self._split, wanted))

    def _split(self, wanted: int, draft: Draft) -> None:
        if wanted > 1 and (reduction := only_reduction(draft.op)) is not None:
            estimate = draft.program.entry.estimate
            cut = max(reduction.axes.data, key=lambda axis: min(estimate(axis.extent), wanted))
            if (pieces := min(wanted, estimate(cut.extent))) > 1:
                aligned = self.gpu and cut == reduction.axes.data[-1] and estimate(cut.extent) >= 64 * pieces
                draft.rfactor(cut.name, pieces, _GRANULE if aligned else 1)


def _split_product(draft: Draft, product: Product, wanted: int) -> None:
    if wanted > 1:
        pieces = even_pieces(product, wanted, product.interleaved())
        draft.rfactor(product.k.name, pieces or wanted, 1 if pieces else _GRANULE)


def even_pieces(product: Product, wanted: int, interleaved: int) -> int:
    """About as many as wanted, or zero. Pieces of equal length need no masks, so operands can be read where they lie.

    Where so many terms are interleaved for a dot instruction, that is worth having fewer pieces for.
    """
    counts = (*range(wanted, 2 * wanted), *(range(wanted - 1, 1, -1) if interleaved > 1 else ()))
    return next((pieces for pieces in counts if product.k.extent % (pieces * interleaved) == 0), 0)
