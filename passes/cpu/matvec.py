"""The CPU's schedules for a product of one row, or a few, with a large matrix, as in generating a token.

Memory sets the pace, so the weights are read once and unpacked in registers. A core fetches several distant streams
faster than one, with or without prefetch instructions.
"""

from __future__ import annotations

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.target import target_of
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import Expr
from toroid.passes.analysis.contractions import Product, address_of, plain_load
from toroid.passes.choices import Choices, StreamTile
from toroid.passes.steps.draft import Draft

_LONGEST_WORD = 16
"""In weights."""
_NAMES = "stream place left column slice terms band row sums"


def stream_panels(draft: Draft, choices: Choices) -> None:
    """Write the steps for a product whose weights `pack` has put several to a word, if the nest is one."""
    product = Product.with_columns(draft.op)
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


def stream_tile(nest: loop.NestOp, entry: Entry, choices: Choices, frozen: bool = False) -> StreamTile | None:
    """For a product of a few rows with a matrix whose terms lie along memory, if it is best read in place."""
    product = Product.with_columns(nest)
    if product is None or not all(axis.extent.constant for axis in (product.m, product.k)):
        return None
    if target_of(entry.func).batch_invariant:
        return None
    if product.op.rows.data and not dtype_of(product.op.result).is_float:  # a dot instruction is quicker
        return None
    loads = [op for op in product.op.walk() if isinstance(op, loop.LoadOp)]
    steps = {load: address_of(load).stride(product.k.name) for load in loads}
    weights = [load for load in loads if steps[load] == 1 and product.n.name in address_of(load).names]
    if not weights or any(step not in (0, 1) for load, step in steps.items() if product.op.lhs.is_ancestor(load)):
        return None
    tile = choices.stream_tile(product.shape(entry), dtype_of(weights[0].result).size, frozen)
    return tile if tile is not None and product.n.extent % tile.streams == 0 else None


def stream_rows(draft: Draft, choices: Choices) -> None:
    """Write the steps, if the nest is such a product. Each lane along dimension 1 walks its own part of the matrix."""
    product = Product.with_columns(draft.op)
    if product is None or (tile := stream_tile(draft.op, draft.program.entry, choices)) is None:
        return
    stream, place, left, column, slice_, terms, band, row, sums = draft.fresh(*_NAMES.split())
    grid, rows = [*(axis.name for axis in product.batch), left], product.op.rows.data[-1:]
    with draft.attempt():
        draft.factor(product.n.name, **{stream: Expr.of(tile.streams), place: product.n.extent // tile.streams})
        draft.split(place, tile.columns, left, column)
        draft.split(product.k.name, product.k.extent.offset, slice_, terms)
        draft.reorder(*grid, *rows, stream, column)
        draft.parallel(*grid)
        # The sums wait in a local, so that what follows them can run on whole vectors.
        draft.accumulate(slice_, outside=[*rows, stream][0], name=sums)
        draft.vectorize(f"{sums}_{column}")
        if rows:
            draft.split(rows[0], tile.rows, band, row)
            with draft.attempt():
                draft.pad(row)
        draft.reorder(column, *([band, row] if rows else []), stream)
        if rows:
            draft.vectorize(row, dim=2)
        draft.vectorize(stream, dim=1)
        draft.vectorize(terms, tile.terms)
