"""Write an operator call that Toroid can't compile as a `graph.extern`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from xdsl.ir import BlockArgument

from toroid.dialects import graph
from toroid.dialects.boundary import ExternBase
from toroid.dialects.elementwise.term import Term
from toroid.dialects.extern import format_size
from toroid.dialects.graph_builder import Unsupported
from toroid.dialects.types import Layout, TensorType
from toroid.frontends.pytorch.metadata import Symbols
from toroid.frontends.pytorch.operators import Operators


def _dense(layout: Layout) -> Layout:
    """Eager's strides where they have no gaps, since an operator's results often follow them."""
    return layout if layout.dense_order is not None else Layout.of(layout.dtype, layout.shape, device=layout.device)


def result_layouts(symbols: Symbols, results: Sequence[torch.Tensor]) -> tuple[list[Layout], tuple[str, ...]]:
    """And the sizes that are first known from these results."""
    binds = symbols.bind_dimensions(results)
    return [_dense(symbols.layout(result)) for result in results], binds


def call_extern(
    operators: Operators,
    op: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    traced: Any,
    used: Sequence[int],
    kind: type[ExternBase] = graph.ExternOp,
) -> list[Term | None]:
    """A term for each leaf of the traced result that is `used`."""
    builder, symbols, leaves = operators.builder, operators.symbols, tree_leaves(traced)
    if not all(isinstance(leaf, torch.Tensor | torch.SymInt | int | None) for leaf in leaves):
        raise Unsupported(str(op))
    operands: list[Term] = []

    def spelled(argument: Any) -> str:
        match argument:
            case torch.Tensor():
                term = operators.term(argument)
                given = isinstance(term.value, BlockArgument)
                operands.append(term if given else builder.laid_out(term, _dense(symbols.layout(argument))))
                return f"operands[{len(operands) - 1}]"
            case torch.SymInt():
                return format_size(symbols.size(argument))
            case list() | tuple():
                return f"[{', '.join(map(spelled, argument))}]"
            case torch.dtype() | torch.layout() | torch.memory_format():
                return str(argument)
            case torch._ops.OpOverload():
                return f"ops.{argument}"
            case torch.device():
                return repr(str(argument))
            case None | int() | float() | str():
                return repr(argument)
        raise Unsupported(f"{op} with an argument of type {type(argument).__name__}")

    listed = ", ".join([*map(spelled, args), *(f"{name}={spelled(value)}" for name, value in kwargs.items())])
    if any(symbols.has_new_dimension(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)):
        used = range(len(leaves))
    kept = [at for at in used if isinstance(leaves[at], torch.Tensor)]
    selection = "" if len(kept) == len(leaves) else f"[{', '.join(map(str, kept)) or '()'}]"
    layouts, binds = result_layouts(symbols, [leaves[at] for at in kept])
    types = list(map(TensorType, layouts))
    name = f"higher_order.{op.name()}" if isinstance(op, torch._ops.HigherOrderOperator) else op
    extern = kind.make([x.value for x in operands], types, call=f"{name}({listed}){selection}", binds=binds)
    results = dict(zip(kept, builder.insert(extern), strict=True))
    return [results.get(at) for at in range(len(leaves))]
