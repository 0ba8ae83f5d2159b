"""Eager PyTorch, held to the Numerics that Toroid promises where its own kernels depart from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_ROUND_THEIR_STEPS = (
    "softmax",
    "convolution",
    "rsqrt",
    "erf",
    "pow",
    "prod",
    "pool",
    "scatter_add",
    "index_add",
    "index_put",
    "_backward",
)
"""Parts of the names of operators whose kernels round to a narrow float more than once."""


class Eager(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_ambiguous = False
        """Whether the results depend on what Numerics leaves open: a convolution's padding times an infinity or a NaN,
        or which of two zeros is the larger."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        floats = [x for x in tree_leaves(args) if isinstance(x, Tensor) and x.is_floating_point()]
        if "convolution" in func.name():
            self.is_ambiguous |= not all(x.isfinite().all() for x in floats)
        if "scatter_reduce" in func.name():
            self.is_ambiguous |= any(((x == 0) & x.signbit()).any() for x in floats)
        is_narrow = bool(floats) and all(x.element_size() == 2 for x in floats)
        if not is_narrow or not any(part in func.name() for part in _ROUND_THEIR_STEPS):
            return func(*args, **(kwargs or {}))
        dtype = floats[0].dtype
        widened = tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, args)
        result = func(*(torch.float32 if x is dtype else x for x in widened), **(kwargs or {}))
        if func._schema.is_mutable:
            return args[0].copy_(result)
        return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, result)
