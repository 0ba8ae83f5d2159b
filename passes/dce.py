"""Remove ops whose results nobody uses, and kernels that nobody runs.

    %a = elem.exp %x                 %b = elem.neg %x
    %b = elem.neg %x          =>     func.return %b
    func.return %b

Extern calls stay, because they may draw random numbers or raise.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from toroid.dialects import kernel
from toroid.dialects.core.entry import Entry
from toroid.passes.rewriting import erase, erase_unused, is_pure, is_used


@dataclass(frozen=True)
class DeadCode(ModulePass):
    """Remove unused ops and kernels."""

    name = "dce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = Entry(op).block
        erase_unused_tensors(main)
        for nest in main.ops:
            for region in nest.regions:
                erase_unused(region.block)
        called = {each.callee.data for each in main.ops if isinstance(each, kernel.Invocation)}
        kernels = kernel.kernels_of(op)
        called.update(*(kernels[name].alternatives.data for name in list(called)))
        for name, function in kernels.items():
            if name in called:
                erase_unused(function.block)
            else:
                erase(function)


def erase_unused_tensors(main: Block) -> None:
    for op in reversed(main.ops):
        if is_pure(op) and not any(map(is_used, op.results)):
            erase(op)
