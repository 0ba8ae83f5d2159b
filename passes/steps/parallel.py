"""Give each point, tile or chunk of the outermost axes a program of its own.

nest (i < 4, j < 9000)      parallel [i, j] chunk 4096  =>      nest (i < 4 grid, j < 9000 grid 4096)
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.passes.steps import places, tree
from toroid.passes.steps.tree import Loop, Nest, Refused


def check(nest: Nest, step: schedule.ParallelOp) -> tuple[Nest, Loop]:
    for place in (places.find(nest, name) for name in step.axes.data):
        if not place.loop.is_plain:
            raise Refused(f"{place.axis.name} is reduced or scanned; rfactor makes parts that can run in parallel")
        if place.axis.kind.order != "open":
            raise Refused(f"{place.axis.name} is {place.axis.kind.order} already")
    return places.in_one_loop(nest, [*dict.fromkeys([*nest.root.names[:1], *step.axes.data])])


def rewrite(_: Nest, step: schedule.ParallelOp, found: tuple[Nest, Loop]) -> Nest:
    (nest, loop), names = found, step.axes.data
    new = loop
    for name in names:
        at, chunk = loop.names.index(name), step.chunk.data if name == names[-1] else 0
        new = new.with_axis(at, replace(loop.axes[at], kind=replace(loop.axes[at].kind, order="grid", chunk=chunk)))
    return tree.replaced(nest, loop, new)
