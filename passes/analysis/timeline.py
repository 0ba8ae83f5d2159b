"""Where in `main` one op can stand in for two."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from xdsl.ir import Operation, OpResult, SSAValue

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.passes.analysis.nests import names_used
from toroid.passes.rewriting import tensors_read

_MOST_HOISTED = 8


@dataclass(frozen=True)
class Meeting:
    anchor: Operation
    """The one of the two that stays where it is."""
    hoisted: Sequence[Operation] = ()
    """Ops that must first move above it, in order."""
    held: Sequence[SSAValue] = ()
    """The tensors that then live longer."""


class Timeline:
    """The order of the ops of `main`, kept up to date as they move."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.position: dict[Operation, Fraction | int] = {op: at for at, op in enumerate(entry.block.ops)}

    def meeting(self, first: Operation, second: Operation) -> Meeting | None:
        adjacent = first.next_op is second
        late = self._late_producers(second, first)
        if not late:
            return Meeting(first, held=() if adjacent else second.results)
        if self._first_use(first) >= self.position[second]:
            return Meeting(second, held=[x for x in tensors_read(first) if isinstance(x, OpResult)])
        hoisted: set[Operation] = set()
        while late:
            hoisted.add(op := late.pop())
            if len(hoisted) > _MOST_HOISTED or not isinstance(op, loop.NestOp) or first in self._producers(op):
                return None
            late += (each for each in self._late_producers(op, first) if each not in hoisted)
        in_order = sorted(hoisted, key=self.position.__getitem__)
        return Meeting(first, in_order, [x for op in (second, *in_order) for x in op.results])

    def may_stand_after(self, op: Operation, other: Operation) -> bool:
        """Whether an op could move to just after another."""
        return not self._late_producers(op, other) and self._first_use(op) > self.position[other]

    def may_sink(self, op: Operation, group: Sequence[Operation]) -> bool:
        """Whether an op could move down to the last of a group, along with the rest of it."""
        users = (self.entry.block.find_ancestor_op_in_block(use.operation) for x in op.results for use in x.uses)
        return all(user in group or self.position.get(user, -1) > self.position[group[-1]] for user in users if user)

    def insert(self, new: Operation, meeting: Meeting) -> None:
        """Put an op just before the anchor, which the caller is about to erase."""
        block, anchor = self.entry.block, meeting.anchor
        for op in meeting.hoisted:
            before = self.position[anchor] - 1 if anchor.prev_op is None else self.position[anchor.prev_op]
            self.position[op] = Fraction(before + self.position[anchor], 2)
            block.insert_op_before(block.detach_op(op), anchor)
        block.insert_op_before(new, anchor)
        self.position[new] = self.position[anchor]

    def _first_use(self, op: Operation) -> Fraction | int:
        users = (self.entry.block.find_ancestor_op_in_block(use.operation) for x in op.results for use in x.uses)
        return min((self.position[user] for user in users if user), default=self.position[self.entry.returns])

    def _producers(self, op: Operation) -> list[Operation]:
        producers = [tensor.op for tensor in tensors_read(op) if isinstance(tensor, OpResult)]
        binders = self.entry.binders
        return producers + [binders[name] for name in sorted(names_used(op) & binders.keys())] if binders else producers

    def _late_producers(self, op: Operation, than: Operation) -> list[Operation]:
        return [each for each in self._producers(op) if self.position[each] > self.position[than]]
