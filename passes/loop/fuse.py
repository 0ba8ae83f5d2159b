"""Fuse nests that feed each other (vertically) or read the same tensor (horizontally).

    %s = loop.nest (i < 4) ...                      %y = loop.nest (i < 4) ...
      sum of %x[i, j] over j                  =>      %s = sum of %x[i, j] over j
    %y = loop.nest (i < 4, j < 8) ...                 loop.for (k < 8)
      store %x[i, j] / %s[i]                            store %x[i, k] / %s

`fusion_legality` says whether two nests can fuse, `Choices.should_fuse` whether they ought to, and
`fusion_rewrite` does it. This file picks the pairs, in one walk over the program.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.entry import Entry
from toroid.dialects.errors import fused_location
from toroid.dialects.fields import count
from toroid.dialects.types import layout_of
from toroid.passes.choices import Choices, FusionCandidate
from toroid.passes.context import choices_of
from toroid.passes.loop.analysis import names_used, nests, work
from toroid.passes.loop.fusion_legality import Match, match
from toroid.passes.loop.fusion_rewrite import fused, tidy
from toroid.passes.rewriting import erase, insert_before

_SIBLINGS_TRIED = 4
"""How many of the latest readers of a tensor are considered. A bound keeps the pass linear."""


@dataclass(frozen=True)
class Fuse(ModulePass):
    """Fuse producers with consumers, and readers of one tensor with each other."""

    name = "fuse"

    vertical: bool = True
    horizontal: bool = True
    gpu: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        _Fuser(self, entry, choices_of(ctx)).run()


class _Fuser:
    def __init__(self, options: Fuse, entry: Entry, choices: Choices) -> None:
        self.options, self.entry, self.choices = options, entry, choices
        self.position: dict[Operation, int] = {op: at for at, op in enumerate(entry.block.ops)}
        self.readers: dict[SSAValue, deque[loop.NestOp]] = defaultdict(lambda: deque(maxlen=_SIBLINGS_TRIED))
        self.created: set[loop.NestOp] = set()

    def run(self) -> None:
        for nest in nests(self.entry):
            while (merged := self._fuse_with_earlier(nest)) is not None:
                nest = merged
            for tensor in nest.inputs():
                self.readers[tensor].append(nest)
        for nest in nests(self.entry):
            if nest in self.created:
                tidy(nest, self.entry)

    def _fuse_with_earlier(self, nest: loop.NestOp) -> loop.NestOp | None:
        inputs = nest.inputs()
        for earlier, vertical in self._partners(nest, inputs):
            anchor = self._meeting_point(earlier, nest, inputs)
            if anchor is None or not isinstance(found := match(earlier, nest), Match):
                continue
            demoted = [x for x, kept in ((earlier, found.first), (nest, found.second)) if len(kept) < len(x.axes.data)]
            buried = (op for each in demoted for op in each.block.walk() if isinstance(op, loop.Loop))
            candidate = FusionCandidate(
                vertical,
                ops=sum(1 for each in (earlier, nest) for _ in each.walk()),
                iterations=self.entry.estimate(count(found.axes)),
                demotes_axes=bool(demoted),
                buried_length=max((self.entry.estimate(count(op.axes.data)) for op in buried), default=0),
                work=self.entry.estimate(work(earlier) + work(nest)),
                on_gpu=self.options.gpu,
            )
            if self.choices.should_fuse(candidate):
                return self._rewrite(earlier, nest, found, anchor)
        return None

    def _partners(self, nest: loop.NestOp, inputs: list[SSAValue]) -> Iterator[tuple[loop.NestOp, bool]]:
        producers = dict.fromkeys(tensor.owner for tensor in inputs if isinstance(tensor.owner, loop.NestOp))
        if self.options.vertical:
            yield from ((each, True) for each in sorted(producers, key=self.position.__getitem__, reverse=True))
        if self.options.horizontal:
            iterations = self.entry.estimate(count(nest.axes.data))
            large = (tensor for tensor in inputs if self.entry.estimate(layout_of(tensor).count) >= iterations)
            for sibling in dict.fromkeys(each for tensor in large for each in reversed(self.readers[tensor])):
                if sibling.parent and sibling not in producers and self.position[sibling] < self.position[nest]:
                    yield sibling, False

    def _meeting_point(self, first: loop.NestOp, second: loop.NestOp, inputs: list[SSAValue]) -> Operation | None:
        """Which of the two the fused nest can replace, given the ops that stand between them."""
        producers = [tensor.op for tensor in inputs if isinstance(tensor, OpResult)]
        if self.entry.binders:
            producers += (self.entry.binders[name] for name in names_used(second) & self.entry.binders.keys())
        if all(self.position[producer] <= self.position[first] for producer in producers):
            return first
        users = (self.entry.block.find_ancestor_op_in_block(u.operation) for r in first.results for u in r.uses)
        return second if all(user and self.position[user] >= self.position[second] for user in users) else None

    def _rewrite(self, first: loop.NestOp, second: loop.NestOp, found: Match, anchor: Operation) -> loop.NestOp:
        new = fused(first, second, found, self.entry)
        insert_before(anchor, new)
        new.location = fused_location([first, second]) or anchor.location
        self.position[new] = self.position[anchor]
        for old, result in zip([*first.results, *second.results], new.results, strict=True):
            old.replace_all_uses_with(result)
        for old_nest in (second, first):
            erase(old_nest)
        self.created.add(new)
        return new
