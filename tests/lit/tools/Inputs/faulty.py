"""Passes that are wrong on purpose."""

from dataclasses import dataclass

from toroid.extend import ModulePass, elem, replace


@dataclass(frozen=True)
class SwapSubtractions(ModulePass):
    name = "swap-subtractions"

    def apply(self, ctx, op):
        for each in [each for each in op.walk() if each.name == "elem.sub"][-1:]:
            replace(each, elem.ApplyOp.of("sub", each.operands[::-1]))


@dataclass(frozen=True)
class ChokeOnErf(ModulePass):
    name = "choke-on-erf"

    def apply(self, ctx, op):
        if any(each.name == "elem.erf" for each in op.walk()):
            raise KeyError("erf")
