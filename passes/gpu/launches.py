"""Two ways to change how kernels are launched. Neither is in the default pipeline; an option adds each.

`synchronize` waits after every launch, so that a fault shows at the kernel that caused it:

    host.launch @k(%x, %y)      =>      host.launch @k(%x, %y)
                                        host.synchronize

`capture-graphs` marks each run of launches for replay as a CUDA graph. PyTorch's products, convolutions and attention
go with them. Any other extern call, a transfer or the draw of a seed stays between the graphs, and so happens anew on
every call:

    %s = host.seed                      %s = host.seed
    host.launch @a(%s, %t)      =>      host.capture
    host.launch @b(%t, %y)              host.launch @a(%s, %t)
                                        host.launch @b(%t, %y)
                                        host.replay

A graph has a pool of memory to itself, so a program with one gives up its arena.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from toroid.dialects import host
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.extern import Bindings
from toroid.dialects.core.op import Op
from toroid.dialects.core.types import layout_of
from toroid.passes.rewriting import insert_before, replace

_PLAIN_CALLS = ("mm", "addmm", "matmul", "convolution", "convolution_backward")
"""The ATen operators that only launch kernels: they never wait for the device, or draw random numbers."""
_DROPOUT_POSITIONS = {
    "_scaled_dot_product_flash_attention": 3,
    "_scaled_dot_product_efficient_attention": 5,
    "_scaled_dot_product_cudnn_attention": 5,
    "_scaled_dot_product_efficient_attention_backward": 9,
    "_scaled_dot_product_flash_attention_backward": 10,
    "_scaled_dot_product_cudnn_attention_backward": 13,
}
"""These are plain too, if the argument at that position is zero."""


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
        entry = Entry(op)
        block, steps = entry.block, [each for each in entry.block.ops if not _is_movable(each)]
        if any(isinstance(each, host.CaptureOp) for each in steps) or not _runs(steps):
            return
        for each in list(block.ops):
            if isinstance(each, host.PlaceOp):
                replace(each, host.AllocOp.make([], each.result_types))
            elif _is_movable(each):
                block.detach_op(each)
                is_constant = isinstance(each, host.LiteralOp)
                block.insert_op_before(each, block.first_op if is_constant and block.first_op else entry.returns)
        for run in _runs(list(block.ops)):
            insert_before(run[0], host.CaptureOp.make())
            _insert_after(run[-1], host.ReplayOp.make())


def _is_movable(op: Operation) -> bool:
    """A constant can go to the start, and an alias, which is only returned, to the end."""
    return isinstance(op, host.LiteralOp | host.AliasOp)


def _is_capturable(op: Operation) -> bool:
    if not isinstance(op, host.ExternOp):
        return isinstance(op, host.LaunchOp | host.AllocOp | host.PlaceOp | host.FreeOp)
    namespace, name, *_ = op.template.operator
    if namespace != "aten" or op.binds.data or not op.results or layout_of(op.results[0]).device:
        return False
    if name not in _DROPOUT_POSITIONS:
        return name in _PLAIN_CALLS
    positional, named = op.template.arguments(Bindings(op.operands, defaultdict(lambda: 1), str, lambda *_: None))
    return not any([*positional[_DROPOUT_POSITIONS[name] :][:1], named.get("dropout_p")])


def _runs(ops: list[Operation]) -> list[list[Operation]]:
    """A single launch is left alone, since replaying it would cost as much."""
    runs = [list(run) for inside, run in itertools.groupby(ops, _is_capturable) if inside]
    return [run for run in runs if sum(isinstance(op, host.LaunchOp | host.ExternOp) for op in run) > 1]
