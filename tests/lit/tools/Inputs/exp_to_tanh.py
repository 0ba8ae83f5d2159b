from dataclasses import dataclass

from xdsl.passes import ModulePass

from toroid.dialects import elem
from toroid.passes.rewriting import replace


@dataclass(frozen=True)
class ExpToTanh(ModulePass):
    name = "exp-to-tanh"

    def apply(self, ctx, op):
        for each in list(op.walk()):
            if each.name == "elem.exp":
                replace(each, elem.ApplyOp.of("tanh", each.operands))
