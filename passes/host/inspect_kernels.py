"""Look at each tensor as it is made. Options add this pass, just before `bufferize`.

%a = kernel.call @exp_0(%x)      =>      %a = kernel.call @exp_0(%x)
                                         graph.inspect %a "exp_0" flags [nan]
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import graph, kernel
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import TensorType
from toroid.passes.rewriting import is_used

_UNCHANGING = graph.LiteralOp | graph.PrepareOp | graph.AliasOp | graph.BarrierOp


@dataclass(frozen=True)
class InspectKernels(ModulePass):
    """Check each kernel's results for NaN, print them, or save them in a folder."""

    name = "inspect-kernels"

    nan: bool = False
    print: bool = False
    folder: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block, flags = Entry(op).block, ("nan",) * self.nan + ("print",) * self.print
        for each in [each for each in block.ops if not isinstance(each, _UNCHANGING)]:
            name = each.callee.data if isinstance(each, kernel.CallOp) else each.name
            for result in reversed(each.results):
                if isinstance(result.type, TensorType) and is_used(result) and graph.is_complete(result):
                    label = name if len(each.results) == 1 else f"{name} result {result.index}"
                    inspect = graph.InspectOp.make([result], label=label, flags=flags, folder=self.folder)
                    inspect.location = each.location
                    block.insert_op_after(inspect, each)
