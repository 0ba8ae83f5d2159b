"""The CPU's schedule for a product of a vector with the rows of a matrix, as in generating one token.

Memory sets the pace. Narrow weights take so many instructions to a cache line that the core has few lines in flight,
so each row asks for the next while it is multiplied.
"""

from __future__ import annotations

from toroid.dialects import loop
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.passes.analysis.contractions import Product, address_of, plain_load
from toroid.passes.choices import Choices
from toroid.passes.steps.draft import Draft

_LONGEST_WORD = 16
"""In weights."""


def stream_panels(draft: Draft, choices: Choices) -> None:
    """Write the steps for a product whose weights `pack` has put several to a word, if the nest is one."""
    product = Product.of(draft.op) or Product.of_vector(draft.op)
    if product is None or (width := product.panel()) is None or plain_load(product.op.rhs.block) is not None:
        return
    loads = [op for op in product.op.rhs.walk() if isinstance(op, loop.LoadOp)]
    runs = sorted(
        {
            call.right.constant or 1
            for load in loads
            for call in address_of(load).calls()
            if call.left.name == product.k.name
        }
    )
    if not runs or runs[0] > _LONGEST_WORD or runs[-1] % runs[0]:
        return
    panel, column, group, terms, word, term = draft.fresh("panel", "column", "group", "terms", "word", "term")
    with draft.attempt():
        draft.split(product.n.name, width, panel, column)
        draft.split(product.k.name, runs[-1], group, terms)
        draft.split(terms, runs[0], word, term)
        draft.vectorize(column)
        if len(runs) > 1 and choices.scales_once(runs[-1]):
            with draft.attempt():
                draft.distribute(group)
        draft.unroll(term)


def stream_rows(draft: Draft, choices: Choices) -> None:
    """Write the steps for the sum, if the nest is such a product. The rest is left to `schedule_vectors`."""
    nest, product = draft.op, draft.op.contraction()
    if product is None or len(product.axes.data) != 1 or not nest.axes.data:
        return
    row, (term,) = nest.axes.data[-1], product.axes.data
    for load in (op for op in product.walk() if isinstance(op, loop.LoadOp)):
        layout, offset = layout_of(load.source), address_of(load)
        walks_rows = offset.stride(term.name) == 1 and offset.stride(row.name) == term.extent
        run = choices.streamed_run(layout.dtype.size, draft.program.entry.estimate(layout.count))
        if walks_rows and run and (term.extent.constant or 0) >= 2 * run:
            piece, within = draft.fresh("piece", "term")
            with draft.attempt():
                draft.split(term.name, run, piece, within)
                draft.vectorize(within, min(choices.vector_widths(dtype_of(product.result).size, 1)[0], run))
                draft.prefetch(draft.name_of(load), piece, run, ahead=row.name)
            return
