"""Fuse nests that feed each other (vertically) or read the same tensor (horizontally).

    %s = loop.nest (i < 4) ...                      %y = loop.nest (i < 4) ...
      sum of %x[i, j] over j                  =>      %s = sum of %x[i, j] over j
    %y = loop.nest (i < 4, j < 8) ...                 loop.for (k < 8)
      store %x[i, j] / %s[i]                            store %x[i, k] / %s

`fusion_legality` says whether two nests can fuse, `cost` what that would bring, `Choices` whether they ought to, and
`fusion_rewrite` does it. This file picks the pairs, in one walk over the program.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import graph, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import fused_location
from toroid.dialects.core.fields import count
from toroid.dialects.core.types import layout_of
from toroid.passes.analysis.nests import nests
from toroid.passes.analysis.timeline import Meeting, Timeline
from toroid.passes.choices import FusionCandidate
from toroid.passes.context import choices_of, remark
from toroid.passes.loop.fusion_cost import fusion_candidate
from toroid.passes.loop.fusion_legality import Match, Refusal, match
from toroid.passes.loop.fusion_rewrite import fused, tidy
from toroid.passes.rewriting import erase, insert_before, is_used
from toroid.passes.steps.names import placed_later
from toroid.passes.tuning import fastest, is_tuning, unchanged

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
        _Fuser(self, Entry(op), ctx).run()


def _fuse_pair(piece: ModuleOp) -> None:
    entry = Entry(piece)
    first, second = nests(entry)
    if isinstance(found := match(first, second), Match):
        insert_before(second, new := fused(first, second, found, entry))
        _take_over(new, first, second)
        tidy(new, entry)


def _take_over(new: loop.NestOp, first: loop.NestOp, second: loop.NestOp) -> None:
    new.location = fused_location([second, first]) or second.location
    for old, result in zip([*first.results, *second.results], new.results, strict=True):
        old.replace_all_uses_with(result)
    for nest in (second, first):
        erase(nest)


@dataclass(frozen=True)
class _Proposal:
    first: loop.NestOp
    match: Match
    meeting: Meeting
    candidate: FusionCandidate


class _Fuser:
    def __init__(self, options: Fuse, entry: Entry, context: Context) -> None:
        self.options, self.entry, self.context, self.choices = options, entry, context, choices_of(context, entry.func)
        self.timeline = Timeline(entry)
        self.readers: dict[SSAValue, deque[loop.NestOp]] = defaultdict(lambda: deque(maxlen=_SIBLINGS_TRIED))
        self.created: set[loop.NestOp] = set()
        self.kept_apart = placed_later(entry.func)

    def run(self) -> None:
        for nest in nests(self.entry):
            while (proposal := self._best_proposal(nest)) is not None:
                nest = self._rewrite(proposal, nest)
            for tensor in nest.inputs():
                self.readers[tensor].append(nest)
        for nest in nests(self.entry):
            if nest in self.created or len(set(map(is_used, nest.results))) > 1:
                tidy(nest, self.entry)

    def _best_proposal(self, nest: loop.NestOp) -> _Proposal | None:
        inputs = nest.inputs()
        answers = {earlier: self._consider(earlier, nest) for earlier in self._partners(nest, inputs)}
        if proposals := [answer for answer in answers.values() if isinstance(answer, _Proposal)]:
            best = max(proposals, key=lambda each: self.choices.fusion_score(each.candidate))
            how, saved = "vertically" if best.candidate.vertical else "horizontally", best.candidate.bytes_saved
            remark(self.context, nest, f"fused {how} with {{other}}, saving {saved} bytes of traffic", best.first)
            return best
        for earlier, answer in answers.items():
            assert isinstance(answer, Refusal)
            remark(self.context, nest, f"not fused with {{other}}: {answer.reason}", earlier)
        for barrier in (tensor.owner for tensor in inputs if isinstance(tensor.owner, graph.BarrierOp)):
            remark(self.context, nest, "not fused across the barrier at {other}", barrier)
        return None

    def _consider(self, first: loop.NestOp, second: loop.NestOp) -> _Proposal | Refusal:
        if self.kept_apart and any(x.owner is first and x.name_hint in self.kept_apart for x in second.inputs()):
            return Refusal("the schedule places it")
        if isinstance(found := match(first, second, may_share_none=self.options.gpu), Refusal):
            return found
        if (meeting := self.timeline.meeting(first, second)) is None:
            return Refusal("an op that stands between them can't be moved")
        candidate = fusion_candidate(first, second, found, meeting.held, self.entry, on_gpu=self.options.gpu)
        if candidate.ops > (largest := self.choices.largest_fusion(candidate.on_gpu)):
            return Refusal(f"{candidate.ops} ops are more than Choices.largest_fusion, {largest}")
        directed = self.choices.can_fuse_vertically if candidate.vertical else self.choices.can_fuse_horizontally
        objector = next((allows for allows in (self.choices.can_fuse, directed) if not allows(candidate)), None)
        refusal = objector and Refusal(f"Choices.{objector.__name__} refuses {candidate}")
        if is_tuning(self.context, candidate.work) and self.choices.is_doubtful(candidate):
            rewrites = (
                {"apart": unchanged, "fused": _fuse_pair} if refusal else {"fused": _fuse_pair, "apart": unchanged}
            )
            winner = fastest(self.context, self.options, "a fusion", self.entry, [first, second], rewrites)
            refusal = Refusal("they were timed, and are faster apart") if winner == "apart" else None
        return refusal or _Proposal(first, found, meeting, candidate)

    def _partners(self, nest: loop.NestOp, inputs: list[SSAValue]) -> Iterator[loop.NestOp]:
        """The latest first, so that it wins a tie."""
        position = self.timeline.position
        producers = dict.fromkeys(tensor.owner for tensor in inputs if isinstance(tensor.owner, loop.NestOp))
        if self.options.vertical:
            yield from sorted(producers, key=position.__getitem__, reverse=True)
        if self.options.horizontal and nest.contraction() is None:
            iterations = self.entry.estimate(count(nest.axes.data))
            large = (tensor for tensor in inputs if self.entry.estimate(layout_of(tensor).count) >= iterations)
            for sibling in dict.fromkeys(each for tensor in large for each in reversed(self.readers[tensor])):
                earlier = sibling.parent is not None and position[sibling] < position[nest]
                if earlier and sibling not in producers and sibling.contraction() is None:
                    yield sibling

    def _rewrite(self, proposal: _Proposal, second: loop.NestOp) -> loop.NestOp:
        first = proposal.first
        new = fused(first, second, proposal.match, self.entry)
        self.timeline.insert(new, proposal.meeting)
        _take_over(new, first, second)
        self.created.add(new)
        return new
