"""Ask for memory early, where the hardware would not, or would only once the arithmetic has stopped.

    kernel.for t = 0 to 4096 {                        kernel.for t = 0 to 4096 {
                                             =>         kernel.prefetch %x at 1000*t + 8000 lines 4 step 16
      kernel.load %x[1000*t + lane0] : f32<64>          kernel.load %x[1000*t + lane0] : f32<64>

That is for loops that jump across pages. And a program that makes several passes over a row fetches the next row
during the costliest, so that memory and arithmetic overlap. Where `Choices.vector_lead` says so, a vector that moves in
short steps is fetched too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import elem, kernel
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import ZERO, Expr
from toroid.dialects.kernel import LANES, LINE_BYTES, padded
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of
from toroid.passes.rewriting import insert_before

_AT_ORIGIN = dict.fromkeys(LANES, ZERO)
_SHORT_STEP = 16 * LINE_BYTES


@dataclass(frozen=True)
class Prefetch(ModulePass):
    """Prefetch strided accesses, and the next row of a kernel that takes several passes."""

    name = "prefetch"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, choices = Entry(op), choices_of(ctx, op)
        for function in kernel.kernels_of(op).values():
            ops = list(function.walk())
            if not any(isinstance(each, kernel.PrefetchOp | kernel.DotOp) for each in ops):
                _Prefetcher(function, ops, entry, choices).run()


def _loop_around(op: Operation) -> kernel.ForOp | None:
    parent = op.parent_op()
    return parent if parent is None or isinstance(parent, kernel.ForOp) else _loop_around(parent)


class _Prefetcher:
    def __init__(self, function: kernel.FuncOp, ops: Sequence[Operation], entry: Entry, choices: Choices) -> None:
        self.function, self.entry, self.choices = function, entry, choices
        self.indirect = {op.index_name for op in ops if isinstance(op, kernel.BindIndexOp)}
        self.accesses: dict[kernel.ForOp, list[kernel.Access]] = defaultdict(list)
        self.unlooped: list[kernel.Access] = []
        for op in ops:
            if isinstance(op, kernel.LoadOp | kernel.StoreOp):
                (self.unlooped if (around := _loop_around(op)) is None else self.accesses[around]).append(op)

    def run(self) -> None:
        for each, accesses in self.accesses.items():
            for access in self._distinct(accesses):
                self._ahead(each, access)
                self._stream(each.counter.data, access)
        for access in self._distinct(self.unlooped) if self.function.grid.data else ():
            self._stream(self.function.grid.data[-1].name, access)
        passes = [each for each in self.accesses if self._width(each)]
        if self.function.grid.data and len(passes) > 1:
            self._next_row(passes)

    def _distinct(self, accesses: Sequence[kernel.Access]) -> Iterable[kernel.Access]:
        """The first of each. LLVM does not merge two loads that have a prefetch between them."""
        first: dict[tuple[SSAValue, Expr], kernel.Access] = {}
        for op in filter(self._is_far, accesses):
            first.setdefault((op.buffer, op.offset.data), op)
        return first.values()

    def _is_far(self, access: kernel.Access) -> bool:
        """Whether it is a direct access to a buffer that is too large to be in cache."""
        layout = layout_of(access.buffer)
        large = self.choices.prefetches(self.entry.estimate(layout.count) * layout.dtype.size)
        return large and isinstance(access.buffer, BlockArgument) and access.offset.data.names.isdisjoint(self.indirect)

    def _bytes(self, step: Expr | None, access: kernel.Access) -> int:
        known = step is not None and step.names <= self.entry.hints.keys()
        return abs(step.evaluate(self.entry.hints)) * dtype_of(access.buffer).size if step is not None and known else 0

    def _ahead(self, each: kernel.ForOp, access: kernel.Access) -> None:
        offset, (rows, width) = access.offset.data, padded(access.shape, len(LANES))[1:]
        step, along, down = (offset.stride(name) for name in (each.counter.data, LANES[0], LANES[1]))
        line = LINE_BYTES // dtype_of(access.buffer).size
        if rows > 1 and 1 in (along, down):
            lines, gap = (rows, down) if along == 1 else (width, along)
        elif along == 1 and self._bytes(step, access) >= _SHORT_STEP:
            lines, gap = -(-width // line) + (step is not None and step % line != 0), Expr.of(line)
        else:
            return
        if step is not None and gap is not None and step != 0 and gap.names.isdisjoint(LANES):
            distance, moved = self.choices.prefetch_distance(lines), self._bytes(step, access)
            if along == 1 and 0 < 2 * moved < LINE_BYTES:  # several iterations share each line
                distance *= LINE_BYTES // moved
            at = (offset + step * distance).substitute(_AT_ORIGIN)
            insert_before(access, kernel.PrefetchOp.make([access.buffer], at=at, lines=lines, step=gap))

    def _stream(self, counter: str, access: kernel.Access) -> None:
        """For a vector that moves through memory in short steps."""
        offset, size = access.offset.data, dtype_of(access.buffer).size
        step, distance = offset.stride(counter), self.choices.vector_lead() // size
        if len(access.shape) != 1 or offset.stride(LANES[0]) not in (1, -1) or step is None or not distance:
            return
        if 0 < self._bytes(step, access) < _SHORT_STEP:
            at = offset.substitute(_AT_ORIGIN) + (distance if step.evaluate(self.entry.hints) > 0 else -distance)
            line = LINE_BYTES // size
            lines = -(-access.shape[0] // line)
            insert_before(access, kernel.PrefetchOp.make([access.buffer], at=at, lines=lines, step=Expr.of(line)))

    def _width(self, each: kernel.ForOp) -> int:
        """How many elements an iteration takes, if it walks along a row."""
        widths = (op.shape[0] for op in self.accesses[each] if self._walks_row(each, op))
        return max(widths, default=0)

    @staticmethod
    def _walks_row(each: kernel.ForOp, access: kernel.Access) -> bool:
        offset = access.offset.data
        return (
            len(access.shape) == 1
            and offset.stride(LANES[0]) == 1
            and offset.stride(each.counter.data) == access.shape[0]
        )

    def _next_row(self, passes: Sequence[kernel.ForOp]) -> None:
        def cost(each: kernel.ForOp) -> int:
            return sum(op.FUNCTION.cost for op in each.walk() if isinstance(op, elem.ApplyOp))

        host, program = max(passes, key=cost), self.function.grid.data[-1].name
        known = {*self.entry.sizes, *self.function.defines_inside()}
        rows: dict[tuple[SSAValue, Expr], bool] = {}
        """Where each row starts, and whether it is first touched after the loop that prefetches."""
        for place, each in enumerate(passes):
            for access in (op for op in self.accesses[each] if self._is_far(op) and self._walks_row(each, op)):
                start = access.offset.data.substitute({**_AT_ORIGIN, each.counter.data: ZERO})
                step = self._bytes(start.stride(program), access)
                if start.names <= known and 0 < step <= self.choices.target.l2_bytes // 4:
                    rows.setdefault((access.buffer, start), place > passes.index(host))
        width, first = self._width(host), host.block.first_op
        assert first is not None
        for (buffer, start), is_later in rows.items():
            line = LINE_BYTES // dtype_of(buffer).size
            at = (start if is_later else start.substitute({program: Expr.of(program) + 1})) + Expr.of(
                host.counter.data
            ) * width
            insert_before(first, kernel.PrefetchOp.make([buffer], at=at, lines=-(-width // line), step=Expr.of(line)))
