"""Add the updates of several scatters into one tensor, as the gradient of several lookups in one table needs.

    %a = graph.scatter %zeros, %u, %i kind add          %a = graph.scatter %zeros, %u, %i kind add
    %b = graph.scatter %zeros, %v, %j kind add    =>    %y = graph.scatter %a, %v, %j kind add
    %y = elem.add %a, %b

That keeps equality over the reals: the updates that meet at an element become one sum. Any other tensor is not taken as
a base, since a large element of it would swallow small updates one by one.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import elem, graph
from toroid.passes.rules.driver import run_rules
from toroid.passes.rules.rule import OpRule


@dataclass(frozen=True)
class ChainScatters(ModulePass):
    """Let a scatter add to the result of another, where their results were added."""

    name = "chain-scatters"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_rules([OpRule(sum_of_scatters, exact=False)], ctx, op, remarks=False)


def _scatters_onto_zeros(value: SSAValue) -> int:
    """How many scatters in a row have added to zeros to make a tensor that has one user. Zero if it is not such."""
    count = 0
    while isinstance(op := value.owner, graph.ScatterOp) and op.kind.data == "add" and value.has_one_use():
        count, value = count + 1, op.base
    return count if str(elem.constant_of(value)) in ("0", "0.0") else 0


def sum_of_scatters(op: Operation) -> Operation | None:
    if op.name != "elem.add":
        return None
    for earlier, last in (op.operands, op.operands[::-1]):
        if _scatters_onto_zeros(earlier) and _scatters_onto_zeros(last) == 1:
            scatter = last.owner
            assert isinstance(scatter, graph.ScatterOp)
            operands = [earlier, scatter.updates, *scatter.indices]
            return graph.ScatterOp.make(operands, op.result_types, dims=scatter.dims.data, kind="add")
    return None
