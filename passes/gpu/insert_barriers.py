"""Put a barrier between a store and any later load of the same buffer, which may be another thread's.

    kernel.store %a, %row[lane0]                  kernel.store %a, %row[lane0]
    %b = kernel.load %row[63 - lane0]      =>     kernel.barrier
                                                  %b = kernel.load %row[63 - lane0]

It goes before the outermost loop or branch that it can. A loop that loads what it stores gets one in every step.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import kernel
from toroid.passes.rewriting import insert_before


@dataclass(frozen=True)
class InsertBarriers(ModulePass):
    """Order a program's loads after its own stores."""

    name = "insert-barriers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in kernel.kernels_of(op).values():
            _protect(function.block, set())


def _touched(op: Operation, kind: type[kernel.Access]) -> set[SSAValue]:
    return {inner.buffer for inner in op.walk() if isinstance(inner, kind)}


def _stored(op: Operation) -> set[SSAValue]:
    return _touched(op, kernel.StoreOp) | _touched(op, kernel.AtomicOp)


def _protect(block: Block, dirty: set[SSAValue]) -> None:
    """`dirty` has the buffers that may have been stored to since the last barrier."""
    for op in list(block.ops):
        if isinstance(op, kernel.BarrierOp | kernel.SyncOp):
            dirty = set()
        elif not dirty.isdisjoint(_touched(op, kernel.LoadOp)):
            insert_before(op, kernel.BarrierOp.make())
            dirty = set()
        for region in op.regions:
            _protect(region.block, _stored(op) if isinstance(op, kernel.ForOp) else set())
        dirty = dirty | _stored(op)
