"""Two ways to change how kernels are launched. Neither is in the default pipeline; an option adds each.

`synchronize` waits after every launch, so that a fault shows at the kernel that caused it:

    host.launch @k(%x, %y)      =>      host.launch @k(%x, %y)
                                        host.synchronize

`capture-graphs` marks each run of launches for replay as a CUDA graph. Whatever the library runs (extern calls,
transfers and the draw of a seed) stays between the graphs, and so happens anew on every call:

    %s = host.seed                      %s = host.seed
    host.launch @a(%s, %t)      =>      host.capture
    host.launch @b(%t, %y)              host.launch @a(%s, %t)
                                        host.launch @b(%t, %y)
                                        host.replay

A graph has a pool of memory to itself, so a program with one gives up its arena.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from toroid.dialects import host
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.op import Op
from toroid.passes.rewriting import insert_before, replace


def _insert_after(anchor: Operation, new: Op) -> None:
    assert anchor.next_op is not None
    insert_before(anchor.next_op, new)
    new.location = anchor.location


@dataclass(frozen=True)
class Synchronize(ModulePass):
    """Wait for the device after each launch."""

    name = "synchronize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = list(Entry(op).block.ops)
        captured = {inner for each in ops if isinstance(each, host.CaptureOp) for inner in each.captured()}
        for each in ops:
            launches = isinstance(each, host.LaunchOp | host.ReplayOp) and each not in captured
            if launches and not isinstance(each.next_op, host.SynchronizeOp):
                _insert_after(each, host.SynchronizeOp.make())


@dataclass(frozen=True)
class CaptureGraphs(ModulePass):
    """Mark runs of launches for replay as CUDA graphs."""

    name = "capture-graphs"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block = Entry(op).block
        if any(isinstance(each, host.CaptureOp) for each in block.ops) or not _runs(list(block.ops)):
            return
        for each in block.ops:
            if isinstance(each, host.PlaceOp):
                replace(each, host.AllocOp.make([], each.result_types))
        for run in _runs(list(block.ops)):
            insert_before(run[0], host.CaptureOp.make())
            _insert_after(run[-1], host.ReplayOp.make())


def _runs(ops: list[Operation]) -> list[list[Operation]]:
    """A single launch is left alone, since replaying it would cost as much."""
    capturable = host.LaunchOp | host.AllocOp | host.PlaceOp | host.FreeOp
    runs = [list(run) for inside, run in itertools.groupby(ops, lambda op: isinstance(op, capturable)) if inside]
    return [run for run in runs if sum(isinstance(op, host.LaunchOp) for op in run) > 1]
