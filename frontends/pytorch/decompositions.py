"""Which of PyTorch's decompositions Toroid uses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from operator import attrgetter
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

_BEYOND_CORE = """
    _batch_norm_no_update _batch_norm_with_update_functional _log_softmax
    _native_batch_norm_legit _native_batch_norm_legit_functional
    elu gelu hardtanh leaky_relu linalg_vector_norm native_batch_norm native_group_norm native_layer_norm
    upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _unsafe_masked_index _unsafe_masked_index_put_accumulate _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d embedding_dense_backward max_unpool2d max_unpool3d
    native_batch_norm_backward native_group_norm_backward native_layer_norm_backward reflection_pad1d_backward
    reflection_pad2d_backward reflection_pad3d_backward upsample_bicubic2d upsample_linear1d upsample_trilinear3d
"""

_NORMS = """
    native_layer_norm.default native_group_norm.default native_batch_norm.default _native_batch_norm_legit.no_stats
    _native_batch_norm_legit_functional.default _native_batch_norm_legit_no_training.default
"""
_RANGES = ("linspace", "logspace")


@cache
def decompositions() -> Mapping[Any, Callable[..., Any]]:
    """Those that lead to Core ATen, and those of some Core ATen operators that have no lowering here."""
    extra = [getattr(torch.ops.aten, name) for name in _BEYOND_CORE.split()]
    stock: dict[Any, Callable[..., Any]] = {**_core_aten_decompositions_post_autograd(), **get_decompositions(extra)}
    return {op: _only_for_floats(each) if op.overloadpacket.__name__ in _RANGES else each for op, each in stock.items()}


def while_tracing() -> dict[Any, Callable[..., Any]]:
    """The few that can't wait for the importer: they guide the partition, or correct what the tracer would record."""
    aten = torch.ops.aten
    # The partition knows only the pieces of these to fuse, and so to be cheap to feed.
    table: dict[Any, Callable[..., Any]] = dict(
        get_decompositions([aten.tanh_backward, aten.sigmoid_backward, aten.threshold_backward]).items()
    )
    table |= {op: partial(_with_wide_statistics, op) for op in attrgetter(*_NORMS.split())(aten)}
    table[aten.unique_consecutive.default] = _unique_consecutive
    table[aten._embedding_bag_backward.default] = _gradient_of_bags
    return table


def _with_wide_statistics(op: Any, x: torch.Tensor, *args: Any) -> Any:
    """Given a narrow input and f32 parameters, eager keeps its statistics in f32, but the tracer rounds them."""
    is_mixed = any(isinstance(each, torch.Tensor) and each.dtype is torch.float32 for each in args)
    if x.dtype not in (torch.float16, torch.bfloat16) or not is_mixed or not x.is_cpu:
        return NotImplemented
    result, *statistics = op(x.float(), *args)
    return result.to(x.dtype), *statistics


def _unique_consecutive(x: torch.Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    """The tracer gets the result's rank wrong for a negative dimension."""
    if dim is None or not -x.dim() <= dim < 0:
        return NotImplemented
    return torch.ops.aten.unique_consecutive.default(x, inverse, counts, dim + x.dim())


def _gradient_of_bags(
    gradient: torch.Tensor,
    ids: torch.Tensor,
    offsets: torch.Tensor,
    _bags: torch.Tensor,
    _sizes: torch.Tensor,
    _winners: torch.Tensor,
    table_rows: int,
    scales_by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: torch.Tensor | None,
    padding: int = -1,
) -> Any:
    """For sums and means. It finds each id's bag again, so that the forward graph has nothing of ATen's to save."""
    (count, width), is_mean = gradient.shape, mode == 1
    is_plain = mode < 2 and gradient.is_cpu and not scales_by_frequency and not is_sparse
    if not is_plain or offsets.shape[0] != count or count == 0 or ids.shape[0] == 0:
        return NotImplemented
    ids, wide = ids.long(), gradient.to(torch.promote_types(gradient.dtype, torch.float32))
    starts = ids.new_zeros(ids.shape[0] + 1).index_add(0, offsets, ids.new_ones(count))
    bags, counted = starts[:-1].cumsum(0) - 1, ids != padding
    if is_mean:
        wide = wide / ids.new_zeros(count).index_add(0, bags, counted.long())[:, None]
    rows = wide.index_select(0, bags)
    rows = rows if weights is None else rows * weights[:, None]
    rows = rows if padding < 0 else rows.where(counted[:, None], 0)
    return rows.new_zeros(table_rows, width).index_add(0, ids, rows).to(gradient.dtype)


def _only_for_floats(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """The stock decompositions round a range of integers in another way than eager does."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        floats = (kwargs.get("dtype") or torch.float32) in (torch.float32, torch.float64)
        return decomposition(*args, **kwargs) if floats else NotImplemented

    return decompose
