"""Decompose the quantize and dequantize operators of PT2E."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

_NAMESPACE = "quantized_decomposed"


def _quantize_by_tensors(x: Tensor, scale: Tensor, zero_point: Tensor, least: Any, most: Any, dtype: Any) -> Any:
    """PyTorch reads the scale as a Python float, and so inverts it in f64."""
    if x.dtype is torch.float64 or isinstance(least, Tensor):
        return NotImplemented
    levels = (x.float() * (1 / scale.double()).float().reshape(())).round() + zero_point.float().reshape(())
    return levels.clamp(least, most).to(dtype)


def _dequantize_by_tensors(x: Tensor, scale: Tensor, zero_point: Tensor, *_: Any, out_dtype: Any = None) -> Any:
    if out_dtype not in (None, torch.float32):
        return NotImplemented
    return (x.float() - zero_point.float().reshape(())) * scale.float().reshape(())


_OWN: dict[str, Callable[..., Any]] = {
    "quantize_per_tensor.tensor": _quantize_by_tensors,
    "dequantize_per_tensor.tensor": _dequantize_by_tensors,
}


def quantized_decomposition(op: Any) -> Callable[..., Any] | None:
    """Their kernels are written in PyTorch's operators. Only those that read a tensor as a number need others."""
    if op.namespace != _NAMESPACE:
        return None
    key = torch._C.DispatchKey.CompositeExplicitAutograd
    kernel = partial(op._op_dk, key) if op.has_kernel_for_dispatch_key(key) else None
    return _OWN.get(str(op).removeprefix(f"{_NAMESPACE}."), kernel)
