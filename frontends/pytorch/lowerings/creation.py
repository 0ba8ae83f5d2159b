"""Operators that make a tensor from numbers, or copy one. Devices and strides come from the trace."""

from __future__ import annotations

from typing import Any

from toroid.dialects.core.dtypes import DType
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import Operand, Unsupported
from toroid.dialects.index import Expr
from toroid.frontends.pytorch.lowerings.call import Call, Registry

lowers = Registry()


def _filled(call: Call, value: Operand) -> Term:
    return call.graph.tensor(value, call.dtype, call.shape)


@lowers("alias_copy detach_copy")
@lowers("clone alias detach lift_fresh lift_fresh_copy _to_copy prims.clone prims.convert_element_type prims.view_of")
def same(call: Call, x: Term, *_: Any, **options: Any) -> Term:
    return x


@lowers("copy fill full full_like prims.fill")
def second_argument(call: Call, model: Any, value: Operand, *_: Any, **options: Any) -> Term:
    return _filled(call, value)


@lowers("new_full")
def new_full(call: Call, model: Term, size: Any, value: Operand, **options: Any) -> Term:
    return _filled(call, value)


@lowers("scalar_tensor")
def scalar_tensor(call: Call, value: Operand, **options: Any) -> Term:
    return _filled(call, value)


@lowers("zeros zeros_like new_zeros zero empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
def zeros(call: Call, *_: Any, **options: Any) -> Term:
    return _filled(call, 0)


@lowers("ones ones_like new_ones")
def ones(call: Call, *_: Any, **options: Any) -> Term:
    return _filled(call, 1)


@lowers("arange.start arange.start_step")
def arange(call: Call, start: Operand, end: Any, step: Operand = 1, **options: Any) -> Term:
    whole = all(isinstance(x, int | Expr) for x in (start, step))
    if not whole and not call.dtype.is_float:
        raise Unsupported("an integer range with fractional steps")
    dtype, graph = DType.I64 if whole else DType.F64, call.graph
    positions = graph.iota(call.shape, 0).cast(dtype)
    return positions * graph.tensor(step, dtype, call.shape) + graph.tensor(start, dtype, call.shape)


@lowers("arange.default")
def arange_from_zero(call: Call, end: Any, **options: Any) -> Term:
    return call.graph.iota(call.shape, 0)


@lowers("prims.iota")
def iota(call: Call, length: Any, start: Operand, step: Operand, **options: Any) -> Term:
    return arange(call, start, None, step)
