"""Decide whether a nest computes a large input a strip at a time, with its halo, and write the steps if so."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context

from toroid.dialects import loop
from toroid.dialects.core.fields import count
from toroid.dialects.core.types import layout_of
from toroid.dialects.index import product
from toroid.passes.analysis.nests import loads_by_tensor
from toroid.passes.context import remark
from toroid.passes.loop.fusion_cost import bytes_of, is_read_only_by
from toroid.passes.steps import compute_at
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.tree import Refused


@dataclass(frozen=True)
class Strips:
    is_wanted: Callable[[loop.NestOp], bool]
    """Of a producer."""
    length: Callable[[int, int], int]
    """Of a strip, given the number of rows and the bytes of the input that each needs. Zero is none."""
    pays: Callable[[int, float], bool]
    """Given the bytes of the input, and how many times each element would be computed."""

    def take(self, ctx: Context, draft: Draft, strip: str = "") -> str:
        """Compute one producer at the axis `strip`, or at a new one. Returns the axis, if it did."""
        program, entry, consumer = draft.program, draft.program.entry, draft.op
        for tensor, loads in loads_by_tensor(consumer).items():
            size, producer = bytes_of(tensor, entry), tensor.owner
            if not isinstance(producer, loop.NestOp) or len(producer.results) > 1 or not self.pays(size, 1):
                continue
            if producer.is_scheduled or not self.is_wanted(producer) or not is_read_only_by(tensor, consumer):
                continue
            with draft.attempt():
                at, (name,) = strip or self._cut(draft, size), draft.fresh("part")
                found = compute_at.placement(draft.tree, at, producer)
                points = product(axis.most for axis in (*found.place.outer_axes, found.place.axis))
                computed = entry.estimate(points * product(span.most for span in found.region))
                evaluations = computed / entry.estimate(layout_of(tensor).count)
                fuses = self.pays(size, evaluations)
                outcome = "fused with {other} by strips," if fuses else "not fused with {other}: by strips it would be"
                remark(ctx, loads[0], f"{outcome} computed {evaluations:.2f} times over", producer)
                if not fuses:
                    raise Refused("the halo is too large")
                draft.compute(program.name_among(producer, program.producers(consumer)), at, name)
                return at
        return ""

    def _cut(self, draft: Draft, needed_bytes: int) -> str:
        """Split the outermost axis whose strips fit in cache."""
        axes, estimate = draft.op.axes.data, draft.program.entry.estimate
        for at, axis in enumerate(axes):
            rows = estimate(count(axes[: at + 1]))
            if 0 < (length := self.length(rows, needed_bytes // rows)) < estimate(axis.extent):
                return draft.split(axis.name, length, *draft.fresh("strip", "line")).outer
        raise Refused("no strip fits")
