"""Place the buffers that never leave the program in one arena, where dead ones make room for new ones.

    %a = host.alloc : buffer f32[16]            %a = host.place at 0 : buffer f32[16]
    %b = host.alloc : buffer f32[16]            %b = host.place at 64 : buffer f32[16]
    host.free %a                         =>     host.free %a
    %c = host.alloc : buffer i8[40]             %c = host.place at 0 : buffer i8[40]

Buffers of fixed size take the smallest gap that fits. The others follow them, and take over the place of a
dead buffer that is provably as large.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import host
from toroid.dialects.entry import Entry
from toroid.dialects.index import ZERO, Expr, Ranges
from toroid.dialects.types import layout_of
from toroid.passes.rewriting import replace


@dataclass(frozen=True)
class ReuseBuffers(ModulePass):
    """Pool intermediate buffers in one arena."""

    name = "reuse-buffers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block = (entry := Entry(op)).block
        if any(isinstance(each, host.PlaceOp) for each in block.ops):
            return
        fixed, symbolic = _Gaps(), _Slots()
        offsets: dict[SSAValue, Expr] = {}
        for each in block.ops:
            if isinstance(each, host.AllocOp) and _suits_arena(each.result, entry):
                size = host.aligned_bytes(layout_of(each.result))
                offsets[each.result] = (
                    symbolic.take(size) if size.constant is None else Expr.of(fixed.take(size.constant))
                )
            elif isinstance(each, host.FreeOp) and each.buffer in offsets:
                size, offset = host.aligned_bytes(layout_of(each.buffer)), offsets[each.buffer]
                if size.constant is None:
                    symbolic.give_back(offset)
                else:
                    fixed.give_back(offset.offset, size.constant)
        for buffer, offset in offsets.items():
            assert isinstance(buffer.owner, host.AllocOp)
            base = fixed.end if host.aligned_bytes(layout_of(buffer)).constant is None else 0
            replace(buffer.owner, host.PlaceOp.make([], [buffer.type], at=offset + base))


def _suits_arena(buffer: SSAValue, entry: Entry) -> bool:
    """The arena is sized before anything runs, so not by a size that depends on data."""
    layout = layout_of(buffer)
    return not host.escapes(buffer) and not layout.device and layout.names.isdisjoint(entry.binders)


class _Gaps:
    """A best-fit allocator for fixed sizes."""

    def __init__(self) -> None:
        self.end = 0
        self._gaps: list[tuple[int, int]] = []
        """Start and stop, in order, none touching another."""

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        trailing = [gap for gap in self._gaps[-1:] if gap[1] == self.end]
        start, stop = min(fitting or trailing or [(self.end, self.end)], key=lambda gap: gap[1] - gap[0])
        if start < stop:
            at = self._gaps.index((start, stop))
            self._gaps[at : at + 1] = [(start + size, stop)] if start + size < stop else []
        self.end = max(self.end, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        if size == 0:
            return
        stop = start + size
        at = bisect.bisect(self._gaps, (start, stop))
        if at < len(self._gaps) and self._gaps[at][0] == stop:
            stop = self._gaps.pop(at)[1]
        if at > 0 and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        self._gaps.insert(at, (start, stop))


class _Slots:
    """An allocator for symbolic sizes, which never splits or joins its slots."""

    def __init__(self) -> None:
        self._end = ZERO
        self._sizes: dict[Expr, Expr] = {}
        self._free: dict[Expr, list[Expr]] = defaultdict(list)
        self._ranges = Ranges()

    def take(self, size: Expr) -> Expr:
        for capacity in [size, *self._free]:
            if self._free[capacity] and self._ranges.proves(capacity - size):
                return self._free[capacity].pop()
        offset, self._end = self._end, self._end + size
        self._sizes[offset] = size
        return offset

    def give_back(self, offset: Expr) -> None:
        self._free[self._sizes[offset]].append(offset)
