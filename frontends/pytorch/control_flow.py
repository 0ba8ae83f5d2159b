"""PyTorch's operators on subgraphs, as the control ops of the graph dialect."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from toroid.dialects import graph
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import TensorType
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import Unsupported
from toroid.dialects.index import Expr
from toroid.frontends.pytorch.externs import result_layouts
from toroid.frontends.pytorch.operators import Operators
from toroid.frontends.pytorch.scalars import read_item, truth_tensor


@dataclass(frozen=True)
class Body:
    """An imported subgraph."""

    name: str
    inputs: Sequence[int]
    """Which of the subgraph's inputs are its tensor arguments."""
    sizes: Sequence[str]


@dataclass(frozen=True)
class _Plan:
    op: type[graph.ControlOp]
    subgraphs: Sequence[GraphModule]
    inputs: Sequence[Any]
    properties: Mapping[str, int] = field(default_factory=dict)
    predicate: Any = None


def _while(stacked: int) -> Callable[..., _Plan]:
    return lambda test, step, carried, fixed: _Plan(
        graph.WhileOp, [test, step], [*carried, *fixed], {"stacked": stacked}
    )


def _for(step: GraphModule, carried: Sequence[Any], sliced: Sequence[Any], fixed: Sequence[Any]) -> _Plan:
    return _Plan(graph.ForOp, [step], [*carried, *sliced, *fixed], {"carried": len(carried), "sliced": len(sliced)})


PLANS: Mapping[str, Callable[..., _Plan]] = {
    "cond": lambda truth, then, otherwise, inputs: _Plan(graph.CondOp, [then, otherwise], inputs, predicate=truth),
    "while_loop": _while(0),
    "while_loop_stack_output": _while(1),
    "scan": _for,
    "map_impl": lambda step, sliced, fixed: _for(step, (), sliced, fixed),
    "invoke_subgraph": lambda subgraph, identifier, *inputs: _Plan(graph.CallOp, [subgraph], inputs),
}


def lower_control(
    operators: Operators, name: str, args: Sequence[Any], traced: Any, import_body: Callable[[GraphModule], Body]
) -> list[Term | None]:
    """A term for each tensor among the leaves of the traced result. Integers cross a body's edge as i64[] tensors."""
    builder, symbols, plan = operators.builder, operators.symbols, PLANS[name](*args)

    def tensor(value: Any) -> Term:
        if isinstance(value, torch.Tensor):
            return operators.term(value)
        if isinstance(value, torch.SymBool | bool):
            return truth_tensor(builder, symbols, value)
        return builder.tensor(symbols.size(value), DType.I64)

    bodies = list(map(import_body, plan.subgraphs))
    if any(body.inputs != bodies[0].inputs for body in bodies):
        raise Unsupported(f"{name} whose subgraphs differ in which inputs they take as constants")
    operands = [tensor(plan.inputs[at]) for at in bodies[0].inputs]
    if plan.op is graph.CondOp:
        operands.insert(0, builder.reshape(builder.at_home(tensor(plan.predicate)), ()).cast(DType.BOOL))
    leaves = tree_leaves(traced)
    layouts, binds = result_layouts(symbols, [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)])
    kept, tensor_types = [at for at, leaf in enumerate(leaves) if leaf is not None], map(TensorType, layouts)
    types = [
        next(tensor_types) if isinstance(leaves[at], torch.Tensor) else TensorType.of(DType.I64, ()) for at in kept
    ]
    callees, sizes = tuple(body.name for body in bodies), tuple(map(Expr.of, bodies[0].sizes))
    op = plan.op.make(
        [x.value for x in operands], types, (), callees=callees, sizes=sizes, binds=binds, **plan.properties
    )
    results = dict(zip(kept, builder.insert(op), strict=True))
    for at in kept:
        if isinstance(leaves[at], torch.SymInt):
            read_item(builder, symbols, results[at], leaves[at])
    return [results.get(at) for at in range(len(leaves))]
