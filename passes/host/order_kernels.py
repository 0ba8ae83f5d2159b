"""Order the ops of `main` so that few bytes are live at once.

    %a = kernel.call @large(%x)             %a = kernel.call @large(%x)
    %b = kernel.call @large(%y)      =>     %s = kernel.call @sum(%a)
    %s = kernel.call @sum(%a)               %b = kernel.call @large(%y)
    %t = kernel.call @sum(%b)               %t = kernel.call @sum(%b)

Two orders are tried, and the written one stays unless one of them has a lower peak. Ops with effects keep their
order, and so does an op that reads an argument before another overwrites it.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects.core.boundary import AliasBase, LibraryCall
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import BufferType, TensorType, layout_of
from toroid.dialects.host.memory_plan import Life, largest_live_set
from toroid.passes.context import remark
from toroid.passes.rewriting import is_pure, tensors_read


@dataclass(frozen=True)
class OrderKernels(ModulePass):
    """Order kernels for a low peak of memory."""

    name = "order-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        if any(
            isinstance(t, BufferType) for each in entry.block.ops for t in (*each.operand_types, *each.result_types)
        ):
            return
        graph = Dependences(entry)
        best = min([graph.greedy_order(), graph.depth_first_order()], key=graph.peak)
        before, after = graph.peak(graph.ops), graph.peak(best)
        if 100 * after < 98 * before:
            remark(ctx, entry.func, f"reordered the kernels: the live tensors peak at {after} bytes, not {before}")
            for each in best:
                entry.block.insert_op_before(entry.block.detach_op(each), entry.returns)


class Dependences:
    """Which ops of `main` must run before which."""

    def __init__(self, entry: Entry, floating: tuple[type[Operation], ...] = ()) -> None:
        """The `floating` kinds of op need not keep their place among the effects."""
        self.entry = entry
        self.ops = list(entry.block.ops)[:-1]
        self.position = {op: at for at, op in enumerate(self.ops)}
        self.reads = {op: tensors_read(op) for op in self.ops}
        self.readers: dict[SSAValue, list[Operation]] = defaultdict(list)
        self.before: dict[Operation, list[Operation]] = {}
        returned = entry.returns.operands
        overwritten = {returned[result]: entry.block.args[at] for result, at in entry.overwrites.items()}
        effect: list[Operation] = []
        binder: list[Operation] = []
        for op in self.ops:
            earlier = [x.op for x in self.reads[op] if isinstance(x, OpResult)] + binder
            earlier += (each for x in op.results if x in overwritten for each in self.readers[overwritten[x]])
            if (not is_pure(op) or isinstance(op, LibraryCall)) and not isinstance(op, floating):
                earlier, effect = earlier + effect, [op]
                binder = [op] if op in entry.binders.values() or (binder and not op.results) else binder
            self.before[op] = list(dict.fromkeys(earlier))
            for value in self.reads[op]:
                self.readers[value].append(op)
        self.kept = {*returned, *(x for op in self.ops if isinstance(op, AliasBase) for x in op.operands)}
        owned = [*entry.donated, *(x for op in self.ops if not isinstance(op, AliasBase) for x in op.results)]
        self.sizes = {x: self._bytes(x) for x in owned if x not in overwritten}

    def _bytes(self, value: SSAValue) -> int:
        if not isinstance(value.type, TensorType):
            return 0
        return self.entry.estimate(layout_of(value).count) * layout_of(value).dtype.size

    def peak(self, order: Sequence[Operation]) -> int:
        position = {op: at for at, op in enumerate(order)}

        def life(value: SSAValue) -> Life:
            first = position[value.op] if isinstance(value, OpResult) else 0
            last = max(map(position.__getitem__, self.readers[value]), default=first)
            return Life(first, len(order) if value in self.kept else last)

        return largest_live_set((life(value), size) for value, size in self.sizes.items())

    def greedy_order(self) -> list[Operation]:
        """Run any op that frees at least what it makes, and otherwise the next as written."""
        waiting = {op: len(earlier) for op, earlier in self.before.items()}
        unread = {value: set(readers) for value, readers in self.readers.items() if value not in self.kept}
        after: dict[Operation, list[Operation]] = defaultdict(list)
        for op, earlier in self.before.items():
            for each in earlier:
                after[each].append(op)
        ready: list[tuple[int, int]] = []
        order: dict[Operation, None] = {}

        def offer(op: Operation) -> None:
            if not waiting[op]:
                freed = sum(self.sizes.get(x, 0) for x in self.reads[op] if len(unread.get(x, ())) == 1)
                growth = sum(self.sizes.get(x, 0) for x in op.results) - freed
                heapq.heappush(ready, (int(growth > 0), self.position[op]))

        for op in self.ops:
            offer(op)
        while ready:
            if (op := self.ops[heapq.heappop(ready)[1]]) in order:
                continue
            order[op] = None
            for readers in (unread[x] for x in self.reads[op] if x in unread):
                readers.discard(op)
                if len(readers) == 1:
                    offer(*readers)
            for each in after[op]:
                waiting[each] -= 1
                offer(each)
        return list(order)

    def depth_first_order(self) -> list[Operation]:
        """Run each op as late as possible: just before the first that needs it."""
        needed = {each for earlier in self.before.values() for each in earlier}
        order: dict[Operation, None] = {}
        stack = [(op, False) for op in reversed(self.ops) if op not in needed]
        while stack:
            op, is_ready = stack.pop()
            if is_ready:
                order[op] = None
            elif op not in order:
                stack.append((op, True))
                stack += ((each, False) for each in sorted(self.before[op], key=self.position.__getitem__)[::-1])
        return list(order)
