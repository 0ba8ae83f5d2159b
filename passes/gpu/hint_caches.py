"""Tell the caches which loads will be wanted again.

    kernel.for ... kernel.load %x[...]                 kernel.for ... kernel.load %x[...] reuse again
    kernel.for ... kernel.load %x[...]         =>      kernel.for ... kernel.load %x[...] reuse last
    kernel.load %w[lane0]                              kernel.load %w[lane0] reuse again

A load is wanted again if a later loop reads its buffer, or if other programs read the same elements. It is the last
if earlier loops read the buffer, or if every launch frees the buffer straight after. A contiguous load that is
neither is read only once. The operands of a dot are left alone: they go through shared memory.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import host, kernel
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Name
from toroid.dialects.index import Expr


@dataclass(frozen=True)
class HintCaches(ModulePass):
    """Mark each load with whether its elements are read again."""

    name = "hint-caches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kernels = kernel.kernels_of(op)
        dying: dict[str, set[int]] = {}
        for launch in Entry(op).block.ops:
            if isinstance(launch, host.LaunchOp):
                freed = {at for at, buffer in enumerate(launch.operands) if buffer in _freed_after(launch)}
                for name in (launch.callee.data, *kernels[launch.callee.data].alternatives.data):
                    dying[name] = dying.get(name, freed) & freed
        for name, function in kernels.items():
            if not any(isinstance(each, kernel.DotOp) for each in function.walk()):
                for buffer in function.block.args:
                    if not function.writes(buffer.index):
                        _hint(function, buffer, buffer.index in dying.get(name, ()))


def _freed_after(launch: Operation) -> set[SSAValue]:
    freed, op = set(), launch.next_op
    while isinstance(op, host.FreeOp):
        freed.add(op.buffer)
        op = op.next_op
    return freed


def _hint(function: kernel.FuncOp, buffer: SSAValue, dies: bool) -> None:
    loads = [op for op in function.walk() if isinstance(op, kernel.LoadOp) and op.source is buffer]
    for load in loads:
        offset = load.offset.data
        linear = all(offset.stride(axis.name) not in (0, None) for axis in function.grid.data)
        neighbours = sum(other.parent is load.parent for other in loads) > 1
        if load.reuse.data != "unknown" or neighbours or not load.shape or _is_indirect(load, function):
            continue
        if _is_shared(load, function) or load is not loads[-1]:
            load.reuse = Name("again")
        elif linear and (dies or len(loads) > 1):
            load.reuse = Name("last")
        elif linear and any(offset.stride(lane) == 1 for lane in kernel.LANES):
            load.reuse = Name("once")


def _is_shared(load: kernel.LoadOp, function: kernel.FuncOp) -> bool:
    """Whether other programs read the same elements: the address ignores a grid axis, or wraps around it."""
    offset = load.offset.data
    moving = {name for atom in offset.atoms() if getattr(atom, "kind", None) != "mod" for name in Expr.of(atom).names}
    return any(axis.name not in moving for axis in function.grid.data)


def _is_indirect(load: kernel.LoadOp, function: kernel.FuncOp) -> bool:
    return any(isinstance(op, kernel.BindIndexOp) and op.index_name in load.offset.data.names for op in function.walk())
