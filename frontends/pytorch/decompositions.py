"""Which of PyTorch's decompositions Toroid uses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

_BEYOND_CORE = """
    _adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update_functional _log_softmax
    _native_batch_norm_legit _native_batch_norm_legit_functional
    elu gelu hardtanh leaky_relu linalg_vector_norm native_batch_norm native_group_norm native_layer_norm
    upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _unsafe_masked_index _unsafe_masked_index_put_accumulate _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d embedding_dense_backward grid_sampler_2d max_unpool2d max_unpool3d
    native_batch_norm_backward native_group_norm_backward native_layer_norm_backward reflection_pad1d_backward
    reflection_pad2d_backward reflection_pad3d_backward upsample_bicubic2d upsample_linear1d upsample_trilinear3d
"""

_RANGES = ("linspace", "logspace")


@cache
def decompositions() -> Mapping[Any, Callable[..., Any]]:
    """Those that lead to Core ATen, and those of some Core ATen operators that have no lowering here."""
    extra = [getattr(torch.ops.aten, name) for name in _BEYOND_CORE.split()]
    stock: dict[Any, Callable[..., Any]] = {**_core_aten_decompositions_post_autograd(), **get_decompositions(extra)}
    return {op: _only_for_floats(each) if op.overloadpacket.__name__ in _RANGES else each for op, each in stock.items()}


def _only_for_floats(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """The stock decompositions round a range of integers in another way than eager does."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        floats = (kwargs.get("dtype") or torch.float32) in (torch.float32, torch.float64)
        return decomposition(*args, **kwargs) if floats else NotImplemented

    return decompose
