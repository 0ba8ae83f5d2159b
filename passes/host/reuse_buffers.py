"""Place the buffers that never leave the program in one arena, where dead ones make room for new ones.

    %a = host.alloc : buffer f32[16]            %a = host.place at 0 : buffer f32[16]
    %b = host.alloc : buffer f32[16]            %b = host.place at 64 : buffer f32[16]
    host.free %a                         =>     host.free %a
    %c = host.alloc : buffer i8[40]             %c = host.place at 0 : buffer i8[40]

With `borrow`, a buffer goes first into memory that is there anyway: a donated argument that is dead, or a result
that is not written yet. Symbolic buffers are stacked as their typical sizes suggest, at offsets that are right for
all sizes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import host
from toroid.dialects.core.boundary import LibraryCall, at_most
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import layout_of
from toroid.dialects.host.memory_plan import Life, MemoryPlan, spare_arguments
from toroid.dialects.index import ZERO, Expr
from toroid.passes.host.packing import Shelf, packed
from toroid.passes.rewriting import replace

_LENDERS_TRIED = 64


@dataclass(frozen=True)
class ReuseBuffers(ModulePass):
    """Pool intermediate buffers in one arena."""

    name = "reuse-buffers"

    borrow: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        plan = MemoryPlan(entry := Entry(op))
        if plan.places:
            return
        allocated = [each.result for each in entry.block.ops if isinstance(each, host.AllocOp)]
        buffers = [x for x in allocated if x in plan.lives and _suits_arena(x, entry)]
        own = _arena_offsets(buffers, plan)
        loans = _loans(buffers, allocated, plan) if self.borrow else {}
        rest = _arena_offsets([x for x in buffers if x not in loans], plan) if loans else own
        if _extent(rest, plan) >= _extent(own, plan):
            loans, rest = {}, own
        for buffer in buffers:
            lenders, at = ([loans[buffer][0]], Expr.of(loans[buffer][1])) if buffer in loans else ([], rest[buffer])
            assert isinstance(buffer.owner, host.AllocOp)
            replace(buffer.owner, host.PlaceOp.make(lenders, [buffer.type], at=at))
        _allocate_lenders_in_time(entry)


def _suits_arena(buffer: SSAValue, entry: Entry) -> bool:
    """The arena is sized before anything runs, so not by a size that depends on data and has no bound."""
    layout = layout_of(buffer)
    is_known = layout.names.isdisjoint(entry.binders) or _room(buffer, entry).names.isdisjoint(entry.binders)
    return not host.escapes(buffer) and not layout.device and is_known


def _room(buffer: SSAValue, entry: Entry) -> Expr:
    return at_most(host.aligned_bytes(layout_of(buffer)), entry.limits)


def _extent(offsets: Mapping[SSAValue, Expr], plan: MemoryPlan) -> int:
    return max((at.evaluate(plan.entry.hints) + plan.bytes_of(x) for x, at in offsets.items()), default=0)


def _arena_offsets(buffers: Sequence[SSAValue], plan: MemoryPlan) -> dict[SSAValue, Expr]:
    sizes = {x: _room(x, plan.entry) for x in buffers}
    typical = dict(zip(buffers, packed([(plan.lives[x], max(plan.bytes_of(x), 1)) for x in buffers]), strict=True))
    if all(size.constant for size in sizes.values()):
        return {x: Expr.of(offset) for x, offset in typical.items()}
    offsets: dict[SSAValue, Expr] = {}
    ends: dict[SSAValue, Expr] = {}
    for buffer in sorted(buffers, key=typical.__getitem__):
        life = plan.lives[buffer]
        offsets[buffer] = _above({end for lower, end in ends.items() if plan.lives[lower].meets(life)})
        ends[buffer] = offsets[buffer] + sizes[buffer]
    return offsets


def _above(ends: set[Expr]) -> Expr:
    """The largest coefficient of each term. No term's atoms are negative, so this is at least each of the ends."""
    terms = [dict(end.terms) for end in ends]
    monomials = {monomial for each in terms for monomial in each}
    return Expr.from_terms((m, max(each.get(m, 0) for each in terms)) for m in monomials) if ends else ZERO


def _loans(
    buffers: Sequence[SSAValue], allocated: Sequence[SSAValue], plan: MemoryPlan
) -> dict[SSAValue, tuple[SSAValue, int]]:
    """A lender and an offset in it, for the buffers that find room. Only fixed sizes take part."""
    ops = list(plan.entry.block.ops)
    idle = {x: Life(plan.lives[x].last + 1, len(ops)) for x in spare_arguments(plan.entry)}
    # A result that was allocated before a library call would add to that call's own needs.
    stage_starts = [0]
    for at, op in enumerate(ops):
        stage_starts.append(at + 1 if isinstance(op, LibraryCall) else stage_starts[-1])
    for result in set(allocated).intersection(plan.entry.returns.operands):
        first = plan.lives[result].first
        idle[result] = Life(stage_starts[first], first - 1)
    order = {value: at for at, value in enumerate([*plan.entry.block.args, *allocated])}
    room = {x: (layout.count.constant or 0) * layout.dtype.size for x in idle if (layout := layout_of(x)).dense_order}
    lenders = sorted(room, key=lambda x: (-room[x], order[x]))[:_LENDERS_TRIED]
    shelves = {x: Shelf() for x in reversed(lenders) if not layout_of(x).device}
    loans = {}
    for buffer in sorted(buffers, key=plan.bytes_of, reverse=True):
        life, size = plan.lives[buffer], host.aligned_bytes(layout_of(buffer)).constant or 0
        for lender, shelf in shelves.items() if size else ():
            is_idle = idle[lender].first <= life.first and life.last <= idle[lender].last
            suits = is_idle and layout_of(lender).dtype is layout_of(buffer).dtype
            if suits and (offset := shelf.offset_for(life, size)) + size <= room[lender]:
                shelf.add(life, offset, size)
                loans[buffer] = lender, offset
                break
    return loans


def _allocate_lenders_in_time(entry: Entry) -> None:
    seen: set[Operation] = set()
    for op in list(entry.block.ops):
        seen.add(op)
        for lender in op.operands if isinstance(op, host.PlaceOp) else ():
            if isinstance(lender.owner, host.AllocOp) and lender.owner not in seen:
                seen.add(lender.owner)
                entry.block.insert_op_before(entry.block.detach_op(lender.owner), op)
