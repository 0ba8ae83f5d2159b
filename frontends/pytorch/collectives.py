"""PyTorch's functional collectives, each as a start and a wait. The scheduler moves the two apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils._pytree import tree_leaves

from toroid.dialects import graph
from toroid.dialects.elem.term import Term
from toroid.frontends.pytorch.externs import call_extern
from toroid.frontends.pytorch.operators import Operators

_NAMES = ("all_reduce", "all_gather_into_tensor", "reduce_scatter_tensor", "all_to_all_single", "broadcast")


def is_collective(op: Any) -> bool:
    name = op.overloadpacket.__name__.removesuffix("_coalesced")
    return op.namespace == "_c10d_functional" and name in (*_NAMES, "wait_tensor")


def lower_collective(
    operators: Operators, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], traced: Any
) -> list[Term | None]:
    everything = range(len(tree_leaves(traced)))
    if op.overloadpacket.__name__ == "wait_tensor":
        if isinstance((source := operators.term(args[0])).value.owner, graph.WaitOp):
            return [source]
        return call_extern(operators, op, args, kwargs, traced, everything)  # it was started outside the graph
    pending = [x.value for x in call_extern(operators, op, args, kwargs, traced, everything, graph.CollectiveOp) if x]
    return [operators.builder.insert(graph.WaitOp.make([x, *x.op.operands], [x.type]))[0] for x in pending]
