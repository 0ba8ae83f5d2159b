"""Keep attention on a GPU away from PyTorch's fused kernels, so that Toroid compiles it and its gradients.

The CPU's operator stands in while tracing. It has a gradient, Toroid lowers both, and neither is ever run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import GraphModule, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq


def claim_attention(module: GraphModule) -> None:
    """For a graph that Dynamo captured."""
    for node in module.graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta["example_value"])
        if _is_plain(result := node.meta["example_value"], *args, **kwargs):
            node.target, node.args = _own_attention, (result.dim_order(), *node.args)
            module.recompile()


def _is_plain(
    result: Tensor,
    /,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: Any = 0,
    *_: Any,
    **__: Any,
) -> bool:
    """Not with dropout, autocast, broadcasting, tensor subclasses, or a mask that needs a gradient."""
    tensors = result, query, key, value
    if dropout_p or any(type(x) is not FakeTensor or x.ndim != 4 or x.dtype != result.dtype for x in tensors):
        return False
    pairs = (key.shape, value.shape), (query.shape, result.shape), (key.shape[0], query.shape[0])
    fits = all(statically_known_true(sym_eq(*pair)) for pair in pairs) and statically_known_true(key.numel() > 0)
    return fits and (attn_mask is None or not attn_mask.requires_grad)


def _own_attention(
    order: Sequence[int],
    /,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **rest: Any,
) -> Tensor:
    """`order` is that of the result's dimensions in memory, which the rest of the graph may rely on."""
    if not isinstance(query, FakeTensor | FunctionalTensor):  # the graph is being run in eager
        return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **rest)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.full_like(attn_mask, -math.inf, dtype=query.dtype).masked_fill(attn_mask, 0)
    fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    result: Tensor = fused(query, key, value, is_causal=is_causal, attn_mask=attn_mask, scale=rest.get("scale"))[0]
    return result.permute(*order).contiguous().permute(*map(order.index, range(len(order))))
