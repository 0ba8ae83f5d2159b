"""The CPU's schedules for a product of one row, or a few, with a large matrix, as in generating a token.

Memory sets the pace, so the weights are read once and unpacked in registers. Where they are read in place, a core
fetches several distant streams faster than one, with or without prefetch instructions.
"""

from __future__ import annotations

from collections.abc import Iterable

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.target import target_of
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import Expr
from toroid.dialects.kernel import LINE_BYTES
from toroid.passes.analysis.bit_fields import bit_fields, lie_by_rows
from toroid.passes.analysis.contractions import Product, address_of, before_widening, plain_load, runs_along
from toroid.passes.analysis.narrow_parts import fewest_bits
from toroid.passes.choices import Choices, StreamTile
from toroid.passes.cpu.unpacking import FieldAxes, split_fields
from toroid.passes.steps.draft import Draft

_LONGEST_WORD = 16
"""In weights."""
_NAMES = "stream place left column slice terms band row sums lhs"


def is_streamed(nest: loop.NestOp, entry: Entry, choices: Choices) -> bool:
    """Whether one of these schedules should take the place of the blocked product."""
    return any(test(nest, entry, choices) for test in (_unpacked_rows, stream_tile, _turns_squares))


def stream(draft: Draft, choices: Choices) -> None:
    """Write the steps of the first schedule that suits the nest, if any does."""
    for write in (_stream_panels, _stream_rows, _stream_squares):
        if draft.is_untouched:
            write(draft, choices)


def panel_width(product: Product, choices: Choices) -> int:
    """How many columns lie side by side, if `pack` has laid narrow weights out so, or if they came that way."""
    if plain_load(product.op.rhs.block) is not None:
        return 0
    panel, best = product.panel() or 0, choices.vector_panel(fewest_bits(product), dtype_of(product.op.result).size)
    return best if best and not 0 < panel <= 2 * best and lie_by_rows(product, best) else panel


def _unpacked_rows(nest: loop.NestOp, entry: Entry, choices: Choices) -> int:
    """How many rows share each unpacking, if the weights lie in panels, several to a word. Else zero."""
    product = Product.with_columns(nest)
    if product is None or not panel_width(product, choices):
        return 0
    runs = _runs(product.rhs_loads(), product.k)
    if not runs or (runs[0] > _LONGEST_WORD and fewest_bits(product) >= 8) or runs[-1] % runs[0]:
        return 0
    if not product.op.rows.data:
        return 1
    is_free = product.m.extent.constant and not target_of(entry.func).batch_invariant
    height = choices.unpacked_rows(product.shape(entry)) if is_free else 0
    return 0 if rounds_weights(product) and height != product.m.extent else height


def rounds_weights(product: Product) -> bool:
    """Whether each is rounded to a narrow float once it is unpacked. Its scale then can't be applied once a group."""
    _, weights, total = product.dtypes
    return weights.is_float and weights is not total


def _stream_panels(draft: Draft, choices: Choices) -> None:
    product = Product.with_columns(draft.op)
    if product is None or not (height := _unpacked_rows(draft.op, draft.program.entry, choices)):
        return
    width, loads = panel_width(product, choices), product.rhs_loads()
    runs = _runs(loads, product.k)
    if runs[0] > _LONGEST_WORD:  # neighbouring columns share the bytes
        runs.insert(0, 1)
    panel, column, group, terms, word, term, band, row = draft.fresh(
        "panel", "column", "group", "terms", "word", "term", "band", "row"
    )
    with draft.attempt():
        draft.split(product.n.name, width, panel, column)
        draft.split(product.k.name, runs[-1], group, terms)
        draft.split(terms, runs[0], word, term)
        if product.op.rows.data:
            draft.split(product.m.name, height, band, row)
            draft.reorder(*(axis.name for axis in product.batch), panel, band, row, column)
            with draft.attempt():
                draft.pad(row)
            draft.vectorize(row, dim=1)
        draft.vectorize(column)
        if len(runs) > 1 and choices.scales_once(runs[-1]):
            with draft.attempt():
                draft.distribute(group)
        draft.unroll(term)
        for load in (load for load in loads if product.n.name in address_of(load).names):
            for run in _runs([load], product.k):
                axis = word if run == runs[0] else group
                _prefetch(draft, choices, load, at=axis, run=width, ahead=axis, elements=width * run // runs[0])


def _runs(loads: Iterable[loop.LoadOp], k: Axis) -> list[int]:
    """The numbers of terms that their addresses count in, from the least up."""
    calls = (call for load in loads for call in address_of(load).calls() if call.left.name == k.name)
    return sorted({call.right.constant or 1 for call in calls})


def stream_tile(nest: loop.NestOp, entry: Entry, choices: Choices, frozen: bool = False) -> StreamTile | None:
    """For a product of a few rows with a matrix whose terms lie along memory, if it is best read in place."""
    product = Product.with_columns(nest)
    if product is None or not all(axis.extent.constant for axis in (product.m, product.k)):
        return None
    if target_of(entry.func).batch_invariant:
        return None
    if frozen and product.op.rows.data and not dtype_of(product.op.result).is_float:  # a dot instruction is quicker
        return None
    loads = [op for op in product.op.walk() if isinstance(op, loop.LoadOp)]
    steps = {load: address_of(load).stride(product.k.name) for load in loads}
    if any(step not in (0, 1) for load, step in steps.items() if product.op.lhs.is_ancestor(load)):
        return None
    if bit_fields(product) is not None:
        tile = choices.field_tile(product.shape(entry), frozen)
    elif weights := [load for load in loads if steps[load] == 1 and product.n.name in address_of(load).names]:
        tile = choices.stream_tile(product.shape(entry), dtype_of(weights[0].result).size, frozen)
    else:
        return None
    return tile if tile is not None and product.n.extent % tile.streams == 0 else None


def _stream_rows(draft: Draft, choices: Choices) -> None:
    """Each lane along dimension 1 walks its own part of the matrix."""
    product = Product.with_columns(draft.op)
    if product is None or (tile := stream_tile(draft.op, draft.program.entry, choices)) is None:
        return
    stream, place, left, column, slice_, terms, band, row, sums, lhs = draft.fresh(*_NAMES.split())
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
        if (fields := bit_fields(product)) is None:
            if rows and product.m.extent.offset > tile.rows:
                terms = _prefetch_next_columns(draft, product, terms, tile.terms, ahead=column)
            draft.vectorize(terms, tile.terms)
            return
        axes = split_fields(draft, terms, fields, tile.terms)
        if fields.apart == 1:  # the left operand's terms go into the order of the fields
            layout = [*([band, row] if rows else []), *axes.vectors, axes.field, axes.cell]
            draft.stage("lhs", of=axes.cell, at=left, layout=layout, name=lhs)
            draft.vectorize(f"{lhs}_{axes.cell}", tile.terms)
        _widen_scales(draft, product, axes, tile.terms, at=column, stream=stream)
        draft.unroll(axes.field)
        draft.vectorize(axes.cell)


def _prefetch_next_columns(draft: Draft, product: Product, terms: str, lanes: int, *, ahead: str) -> str:
    """Otherwise memory idles after the first band. Wide weights gain nothing. Returns the inner part of `terms`."""
    piece, term = draft.fresh("piece", "term")
    draft.split(terms, lanes, piece, term)
    for load in (load for load in product.rhs_loads() if address_of(load).stride(product.k.name) == 1):
        if (size := dtype_of(load.result).size) < dtype_of(product.op.result).size:
            with draft.attempt():
                draft.prefetch(draft.name_of(load), piece, LINE_BYTES // size, ahead)
    return term


def _widen_scales(draft: Draft, product: Product, axes: FieldAxes, lanes: int, *, at: str, stream: str) -> None:
    """A vector at a time, beforehand. One by one, they take longer than the weights that they belong to."""
    total, (*outer, inner) = dtype_of(product.op.result), axes.vectors
    for load in product.rhs_loads():
        is_widened = all(before_widening(x) is load.result for use in load.result.uses for x in use.operation.results)
        dtype, (scales,) = dtype_of(load.result), draft.fresh("scales")
        if dtype.is_float and dtype is not total and is_widened and product.n.name in address_of(load).names:
            for layout in (axes.vectors[:1], [*outer, axes.field, inner]):
                with draft.attempt():
                    draft.stage(draft.name_of(load), at=at, layout=[stream, *layout], name=scales, dtype=total)
                    draft.vectorize(f"{scales}_{stream}", dim=1)
                    draft.vectorize(f"{scales}_{layout[-1]}", lanes)
                    break


def _turns_squares(nest: loop.NestOp, entry: Entry, choices: Choices) -> bool:
    """Whether a product of a few rows has a right operand like the keys of a cache, best transposed in registers."""
    product = Product.of(nest)
    if product is None or not all(axis.extent.constant for axis in (product.m, product.k)):
        return False
    if target_of(entry.func).batch_invariant or not runs_along(product.op.rhs.block, product.k):
        return False
    _, weights, total = product.dtypes
    return total.is_float and choices.turns_squares(product.shape(entry), weights.size)


def _stream_squares(draft: Draft, choices: Choices) -> None:
    """One loop shuffles, multiplies and prefetches."""
    product = Product.of(draft.op)
    if product is None or not _turns_squares(draft.op, draft.program.entry, choices):
        return
    load, terms = plain_load(product.op.rhs.block), product.k.extent.offset
    assert load is not None
    lanes = choices.target.vector_bytes // dtype_of(product.op.result).size
    left, column, piece, term = draft.fresh("left", "column", "piece", "term")
    grid = [*(axis.name for axis in product.batch), left]
    with draft.attempt():
        draft.split(product.n.name, lanes, left, column)
        draft.split(product.k.name, lanes, piece, term)
        draft.reorder(*grid, product.m.name, column)
        draft.parallel(*grid)
        draft.vectorize(product.m.name, dim=1)
        draft.vectorize(column)
        draft.use("dot", term, lanes)
        _prefetch(draft, choices, load, at=piece, run=terms, ahead=left, elements=lanes * terms)


def _prefetch(
    draft: Draft, choices: Choices, load: loop.LoadOp, *, at: str, run: int, ahead: str, elements: int
) -> None:
    """The weights move on by so many elements with each point of `ahead`."""
    if distance := choices.stream_distance() // (elements * dtype_of(load.result).size):
        with draft.attempt():
            draft.prefetch(draft.name_of(load), at, run, ahead, distance)
