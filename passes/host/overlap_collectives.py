"""Start each collective early and wait for it late, so that kernels run while the data travels.

    %a = kernel.call @f(%x)                 %pending = graph.collective %y "..."
    %pending = graph.collective %y   =>     %a = kernel.call @f(%x)
    %b = graph.wait %pending, %y            %c = kernel.call @g(%a)
    %c = kernel.call @g(%a)                 %b = graph.wait %pending, %y

Collectives start in the order in which they were written, so every rank starts them in the same order.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from toroid.dialects import graph
from toroid.dialects.core.entry import Entry
from toroid.passes.context import choices_of
from toroid.passes.host.order_kernels import Dependences


@dataclass(frozen=True)
class OverlapCollectives(ModulePass):
    """Move the starts of collectives up, and their waits down."""

    name = "overlap-collectives"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        if any(isinstance(each, graph.CollectiveOp) for each in entry.block.ops):
            for each in _order(Dependences(entry, (graph.WaitOp,)), choices_of(ctx, op).collectives_in_flight()):
                entry.block.insert_op_before(entry.block.detach_op(each), entry.returns)


def _order(dependences: Dependences, most_in_flight: int) -> list[Operation]:
    """First what the next collective needs, then any other work, and a wait only when nothing else can run."""
    ops, position = dependences.ops, dependences.position
    urgency, after = dict.fromkeys(ops, len(ops)), defaultdict[Operation, list[Operation]](list)
    for op in reversed(ops):
        urgency[op] = position[op] if isinstance(op, graph.CollectiveOp) else urgency[op]
        for earlier in dependences.before[op]:
            urgency[earlier] = min(urgency[earlier], urgency[op])
            after[earlier].append(op)
    waiting = {op: len(dependences.before[op]) for op in ops}
    starts, work, waits = (list[tuple[int, int]]() for _ in range(3))

    def offer(op: Operation) -> None:
        if not waiting[op]:
            queue = starts if isinstance(op, graph.CollectiveOp) else waits if isinstance(op, graph.WaitOp) else work
            heapq.heappush(queue, (urgency[op], position[op]))

    for op in ops:
        offer(op)
    order: list[Operation] = []
    while queue := (len(waits) < most_in_flight and starts) or work or waits or starts:
        order.append(op := ops[heapq.heappop(queue)[1]])
        for later in after[op]:
            waiting[later] -= 1
            offer(later)
    return order
