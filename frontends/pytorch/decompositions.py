"""Which of PyTorch's decompositions Toroid uses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

_BEYOND_CORE = """
    _adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update_functional _log_softmax
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _softmax
    elu gelu hardtanh leaky_relu linalg_vector_norm native_batch_norm native_group_norm native_layer_norm
    upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""

_DISAGREE_WITH_EAGER = {"linspace": "rounds an integer range in another way"}


@cache
def decompositions() -> Mapping[Any, Callable[..., Any]]:
    """Those that lead to Core ATen, and those of some Core ATen operators that have no lowering here."""
    extra = [getattr(torch.ops.aten, name) for name in _BEYOND_CORE.split()]
    stock: dict[Any, Callable[..., Any]] = {**_core_aten_decompositions_post_autograd(), **get_decompositions(extra)}
    return {op: each for op, each in stock.items() if op.overloadpacket.__name__ not in _DISAGREE_WITH_EAGER}
