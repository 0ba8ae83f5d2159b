"""Take two products, and whatever works row by row between them, a strip of rows at a time.

    %s = loop.nest (b, i, j) ... %q by %k             schedule.nest "matmul_8x1024x64_1024" in "fuse-products" {
    %w = loop.nest (b, i) ... softmax of %s    =>       schedule.chain rows 64 panels [64, 0]
    %y = loop.nest (b, i, d) ... %w by %v             }

So attention never stores its scores, however they are scaled, capped or masked. A large first product that several
others read, as in attention's gradients, is computed again for each of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.passes.analysis.contractions import Product
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of, remark, supports
from toroid.passes.dce import erase_unused_tensors
from toroid.passes.steps.chain import Chain, members_of, results_of
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.pack import is_packed
from toroid.passes.steps.scheduler import Scheduler


@dataclass(frozen=True)
class FuseProducts(ModulePass):
    """Fuse a product with the next, and with the work on rows between them."""

    name = "fuse-products"

    gpu: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        scheduler = Scheduler(ctx, op, self.name, on_gpu=self.gpu)
        scheduler.run(partial(self._choose, ctx, choices_of(ctx, op)))
        erase_unused_tensors(scheduler.entry.block)

    def _choose(self, ctx: Context, choices: Choices, draft: Draft) -> None:
        entry, last = draft.program.entry, Product.of(draft.op)
        if last is None or not supports(draft.op, "templates"):
            return
        if not (members := members_of(last, draft.program.timeline)):
            return
        shape_of = Product.gpu_shape if self.gpu else Product.shape
        products, second = list(filter(None, map(Product.of, members))), shape_of(last, entry)
        firsts = [replace(shape_of(each, entry), m=second.m, n=second.k) for each in products[:-1]]
        strip = choices.product_rows if self.gpu else choices.product_strip
        if not (rows := min(strip(first, second) for first in firsts)):
            return
        recomputes = choices.recomputes_product(firsts[0], self.gpu) and _feeds_only_products(members)
        with draft.attempt() as refusals:
            transposed = Chain.of(members, last).transposed
            packs = second.m > rows and not self.gpu
            panels = [
                _panel(each, rows, choices, entry) if packs and each.owner not in transposed else 0 for each in products
            ]
            draft.chain(rows, panels if any(panels) else (), "recompute" if recomputes else "wait")
        outcome = (
            f"not fused with the product at {{other}}: {refusals[0]}"
            if refusals
            else f"fused with the product at {{other}}, {rows} rows at a time"
        )
        remark(ctx, last.owner, outcome, members[0])


def _panel(product: Product, rows: int, choices: Choices, entry: Entry) -> int:
    """The width to pack a right operand to, where every strip reads it. Zero leaves it as it is."""
    blocking = choices.matmul_blocking(replace(product.shape(entry), batch=1, m=rows, alone=True))
    has_loops = any(isinstance(op, loop.Loop) for op in product.op.rhs.walk())
    return 0 if blocking is None or has_loops or is_packed(product, blocking.tile_columns) else blocking.tile_columns


def _feeds_only_products(members: Sequence[loop.NestOp]) -> bool:
    """Then each of those may get a copy of its own, and the original is left with no reader."""
    users = (use.operation for x in results_of(members[:-1]) for use in x.uses)
    readers = ([op, *loop.enclosing(op)][-1] for op in users)
    return all(nest in members or (isinstance(nest, loop.NestOp) and nest.contraction()) for nest in readers)
