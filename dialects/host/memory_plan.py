"""When each buffer of a host program is live and where it lies, with a proof that no two live ones overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from xdsl.ir import BlockArgument, SSAValue

from toroid.dialects import host
from toroid.dialects.core.boundary import AliasBase
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError, describe, position_of
from toroid.dialects.core.types import BufferType, layout_of
from toroid.dialects.index import Ranges


@dataclass(frozen=True)
class Life:
    """The positions in `main` of the first and the last op that need a buffer."""

    first: int
    last: int

    def meets(self, other: Life) -> bool:
        return self.first <= other.last and other.first <= self.last


def spare_arguments(entry: Entry) -> list[SSAValue]:
    """The donated arguments whose memory is free for any use once they are dead."""
    kept = set(entry.overwrites.values())
    donated = (x for x in entry.block.args if x.index not in kept and isinstance(x.type, BufferType))
    marked = set(entry.donated)
    return [x for x in donated if x in marked and not layout_of(x).overlaps]


def largest_live_set(buffers: Iterable[tuple[Life, int]]) -> int:
    changes = sorted(change for life, size in buffers for change in ((life.first, size), (life.last + 1, -size)))
    return max(accumulate(size for _, size in changes), default=0)


class MemoryPlan:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.places = [op for op in entry.block.ops if isinstance(op, host.PlaceOp)]

    @cached_property
    def lives(self) -> dict[SSAValue, Life]:
        """From a buffer's first use to its last. An argument is live from the start, and lending is no use."""
        ops = list(self.entry.block.ops)
        lives: dict[SSAValue, Life] = {argument: Life(-1, -1) for argument in self.entry.block.args}
        for at, op in enumerate(ops):
            if not isinstance(op, host.PlaceOp | host.AllocOp | host.FreeOp):
                is_kept = isinstance(op, AliasBase) or host.is_bounded_item(op)
                last = len(ops) if is_kept else at
                for value in (*op.operands, *op.results):
                    known = lives.get(value, Life(at, at))
                    lives[value] = Life(known.first, max(known.last, last))
        return lives

    def bytes_of(self, buffer: SSAValue) -> int:
        """For typical sizes, as are all the figures below."""
        return max(int(host.aligned_bytes(layout_of(buffer)).evaluate(self.entry.hints)), 0)

    @property
    def arena_bytes(self) -> int:
        return max((int(end.evaluate(self.entry.hints)) for end in host.arena_bounds(self.entry.block)), default=0)

    @property
    def lower_bound(self) -> int:
        """No arena that holds the same buffers can be smaller."""
        own = (op.result for op in self.places if not op.operands and op.result in self.lives)
        return largest_live_set((self.lives[buffer], self.bytes_of(buffer)) for buffer in own)

    def check(self) -> None:
        """Raise `CompileError` unless the plan is right for all sizes."""
        ranges = Ranges().inside(self.entry.limits.items())
        live: dict[tuple[SSAValue, ...], list[host.PlaceOp]] = defaultdict(list)
        spare = set(spare_arguments(self.entry)) if self.places else set()
        used = (op for op in self.places if op.result in self.lives)
        for op in sorted(used, key=lambda op: self.lives[op.result].first):
            life, others = self.lives[op.result], live[tuple(op.operands)]
            others[:] = (other for other in others if self.lives[other.result].meets(life))
            for other in others:
                if not (ranges.proves(op.at.data - other.end) or ranges.proves(other.at.data - op.end)):
                    raise CompileError(f"host.place: may overlap the buffer at {other.at.data}, which is live", op)
            others.append(op)
            if op.operands and (fault := self._lending_fault(op, spare, ranges)):
                raise CompileError(f"host.place: the lender {fault}", op)

    def _lending_fault(self, op: host.PlaceOp, spare: set[SSAValue], ranges: Ranges) -> str | None:
        (lender,), own = op.operands, layout_of(op.result)
        layout = layout_of(lender)
        freed = any(isinstance(use.operation, host.FreeOp) for use in lender.uses)
        if not (lender in spare or (isinstance(lender.owner, host.AllocOp) and not freed)):
            return "must be a donated argument, or an allocation that is never freed"
        if layout.dtype is not own.dtype or layout.dense_order is None or layout.device != own.device:
            return "must be dense, and of the same element type and device"
        if not ranges.proves((layout.count - own.span) * own.dtype.size - op.at.data):
            return "may be too small"
        return "is live" if lender in self.lives and self.lives[lender].meets(self.lives[op.result]) else None

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {size}" for name, size in self.entry.hints.items())
        summary = f"arena: {self.arena_bytes} bytes; lower bound: {self.lower_bound} bytes"
        return "\n".join([summary + (f"; for {sizes}" if sizes else ""), *self._rows(), ""])

    def _rows(self) -> Iterator[str]:
        results = {value: at for at, value in enumerate(self.entry.returns.operands)}
        for op in self.places:
            life, position = self.lives.get(op.result, Life(0, 0)), position_of(op)
            home = "arena"
            for x in op.operands:
                home = f"argument {x.index}" if isinstance(x, BlockArgument) else f"result {results.get(x, '?')}"
            source = "" if position is None else f"  {describe(position)}"
            yield f"  ops {life.first}-{life.last}: {home} + {op.at.data}: {layout_of(op.result)}{source}"
