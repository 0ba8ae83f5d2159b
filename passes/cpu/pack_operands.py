"""Lay the right operand of a product out in panels beforehand, where each program would otherwise pack it again.

    loop.contract (k < 96) ... by {              schedule.nest "matmul_512x256_96" in "pack-operands" {
      loop.load %w[j, k]                  =>       schedule.pack k columns 64
    }                                            }

A frozen operand is packed whenever that helps, since `hoist-frozen` then does it only once. So is one that a dot
instruction will take. If it is large and not frozen, the operands may be commuted first, so that it is read in place.
Where `Choices.copies_weights` says no, weights count as frozen only if they can't be read quickly where they lie.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import count
from toroid.dialects.core.instructions import Instruction
from toroid.passes.analysis.bit_fields import bit_fields
from toroid.passes.analysis.contractions import Product, address_of, plain_load, runs_along
from toroid.passes.analysis.narrow_parts import fewest_bits, is_dequantised
from toroid.passes.analysis.nests import names_used
from toroid.passes.choices import Choices, MatmulBlocking
from toroid.passes.context import choices_of, supports
from toroid.passes.cpu.matmul import dequantises_slices
from toroid.passes.cpu.matvec import panel_width, rounds_weights, stream_tile
from toroid.passes.loop.hoist_frozen import frozen_tensors, weight_bytes
from toroid.passes.loop.split_reductions import even_pieces
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.pack import digits_of, is_packed
from toroid.passes.steps.program import Program
from toroid.passes.steps.scheduler import Scheduler


@dataclass(frozen=True)
class PackOperands(ModulePass):
    """Pack the right operands that are frozen, or that many programs read."""

    name = "pack-operands"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        scheduler = Scheduler(ctx, op, self.name)
        choices, entry = choices_of(ctx, op), scheduler.entry
        scheduler.run(partial(_choose, choices, frozen_tensors(entry), choices.copies_weights(weight_bytes(entry))))


def _choose(choices: Choices, frozen: Container[SSAValue], copies: bool, draft: Draft) -> None:
    entry, product = draft.program.entry, Product.with_columns(draft.op)
    if product is None or not supports(draft.op, "templates"):
        return

    def is_kept(product: Product) -> bool:
        return _is_frozen(product, frozen, entry) and (copies or _needs_copy(product, choices, draft.program))

    once = is_kept(product)
    if not once and _gains_from_commuting(product, choices, draft.program):
        draft.commute(product.k.name)
        product = replace(product, m=product.n, n=product.m)
        once = is_kept(product)
    shape = product.shape(entry)
    blocking = choices.matmul_blocking(shape) if product.op.rows.data else None
    bits = fewest_bits(product) if once else 64
    is_streamed = stream_tile(draft.op, entry, choices, once) is not None
    if is_streamed and bits < 8 and rounds_weights(product):  # in place, a whole group shares the rounding
        return
    if blocking is None or (is_streamed and bits >= 8):
        must = draft.program.fixes_order  # then the lanes are columns, whatever the weights
        columns, depth = choices.vector_panel(0 if must else bits, shape.element_bytes) if once else 0, 1
    elif (instruction := _instruction(product, choices, draft.program, once)) is not None:
        columns, depth = blocking.tile_columns, instruction.depth
    elif once:
        is_half = choices.vector_panel(bits, shape.element_bytes) == 2 * blocking.tile_columns
        columns, depth = blocking.tile_columns * (2 if is_half else 1), 1  # so that a prompt and a token share the copy
    else:
        would_be_kept = _is_frozen(product, frozen, entry) and is_dequantised(product)
        pays = not would_be_kept and choices.packs_ahead(_repeats(product, blocking, entry), _is_scrambled(product))
        columns, depth = blocking.tile_columns if pays else 0, 1
    if columns and (depth > product.interleaved() or not is_packed(product, columns)):
        with draft.attempt():
            draft.pack(product.k.name, columns, depth)


def _instruction(product: Product, choices: Choices, program: Program, once: bool) -> Instruction | None:
    """The one to pack for."""
    shape = product.shape(program.entry)
    offered = [each for each in program.instructions if each.takes(*product.dtypes)]
    if program.fixes_order or dequantises_slices(product):
        offered = [each for each in offered if not each.sum.is_float]
    if offered and (pieces := choices.product_pieces(shape, False)) > 1:  # `split-reductions` is to come
        offered = [each for each in offered if even_pieces(product, pieces, each.depth)]
    return choices.dot_instruction(offered, shape, once)


def _repeats(product: Product, blocking: MatmulBlocking, entry: Entry) -> int:
    """How many programs would each pack the same columns."""
    blocks, used = product.m.extent.ceildiv(blocking.tile_rows * blocking.row_tiles), names_used(product.op.rhs)
    return entry.estimate(blocks * count(axis for axis in product.batch if axis.name not in used))


def _needs_copy(product: Product, choices: Choices, program: Program) -> bool:
    """Whether the weights have under a byte, and no schedule reads them quickly where they lie."""
    if fewest_bits(product) >= 8:
        return False
    return program.fixes_order or not (bit_fields(product) or panel_width(product, choices))


def _is_frozen(product: Product, frozen: Container[SSAValue], entry: Entry) -> bool:
    loads = product.rhs_loads()
    is_fixed = names_used(product.op.rhs).isdisjoint(entry.sizes)
    return bool(loads) and all(load.source in frozen for load in loads) and is_fixed


def _gains_from_commuting(product: Product, choices: Choices, program: Program) -> bool:
    """Return True if the right operand is better read in place, as the left one, than transposed."""
    if program.fixes_order or not product.op.rows.data or not runs_along(product.op.rhs.block, product.k):
        return False
    if not product.k.extent.constant or not choices.commutes_product(shape := product.shape(program.entry)):
        return False
    lhs, rhs, total = product.dtypes
    if rhs is total:
        return bool(product.m.extent.constant) and choices.commutes_wide_product(shape)
    offered = [each for each in program.instructions if each.takes(rhs, lhs, total)]
    best = choices.dot_instruction(offered, replace(shape, m=shape.n, n=shape.m), False)
    return best is not None and (best.lhs is rhs or not total.is_float)


def _is_scrambled(product: Product) -> bool:
    """Return True if k is several dimensions, in another order than they have in memory."""
    if (load := plain_load(product.op.rhs.block)) is None:
        return False
    offset = address_of(load)
    return len(digits_of(product.k, offset)) > 1 and offset.stride(product.n.name) != 1
