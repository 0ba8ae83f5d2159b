"""The CPU's schedule for nests that hold products as steps, such as attention and pooled convolutions."""

from __future__ import annotations

from xdsl.context import Context

from toroid.dialects import loop
from toroid.dialects.core.fields import count
from toroid.passes.analysis.contractions import Product
from toroid.passes.analysis.nests import accesses
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of, supports
from toroid.passes.cpu.halos import Strips
from toroid.passes.cpu.matmul import blockable
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.scheduler import Scheduler


def pool_in_product(ctx: Context, scheduler: Scheduler, draft: Draft) -> None:
    """Compute a large product inside the nest that reduces small windows of it, so that it is never stored."""
    nest = draft.op
    loops = [op for op in nest.block.walk() if isinstance(op, loop.Loop)]
    is_pooling = bool(loops) and all(
        isinstance(op, loop.ForOp) and op.results and 1 < (count(op.axes.data).constant or 0) <= 64 for op in loops
    )

    def is_product(producer: loop.NestOp) -> bool:
        return blockable(producer) is not None and scheduler.block_for(producer) is None

    if is_pooling and not nest.updates() and supports(nest, "templates"):
        choices = choices_of(ctx, nest)
        Strips(is_product, choices.pooling_strip, choices.pools_in_product).take(ctx, draft)


def stream_columns(draft: Draft, choices: Choices) -> None:
    """Where a strip computes the columns that its last product sums over, skip masked ones and take them in blocks."""
    last = draft.op.block.last_op
    product = Product.of(last) if isinstance(last, loop.ForOp) else None
    if product is None or not any(isinstance(op.tensor.owner, loop.LocalOp) for op in accesses(product.op.lhs)):
        return
    shape = product.shape(draft.program.entry)
    granule, length = choices.column_blocks(shape)
    if granule:
        with draft.attempt():
            draft.trim(product.k.name, granule)
    if length:
        with draft.attempt():
            draft.online(product.k.name, length, *draft.fresh("block"))
