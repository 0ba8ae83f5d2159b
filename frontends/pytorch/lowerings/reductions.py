"""Reductions and scans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import Operand, Unsupported, rank_of, shape_of
from toroid.dialects.index import product
from toroid.frontends.pytorch.lowerings.call import Call, Registry, wrapped

lowers = Registry()

Dims = int | Sequence[int] | None


def _dims(x: Term, dims: Dims) -> list[int]:
    """No dimensions means all of them."""
    if dims is None or dims == [] or not rank_of(x):
        return list(range(rank_of(x)))
    return [wrapped(dim, rank_of(x)) for dim in (dims if isinstance(dims, Sequence) else [dims])]


def _reduced(call: Call, x: Term, kind: str, dims: Sequence[int]) -> Term:
    return call.graph.reshape(call.graph.reduce(x, kind, dims)[0], call.shape)


def _count(call: Call, x: Term, dims: Sequence[int]) -> Term:
    return call.graph.tensor(product(shape_of(x)[dim] for dim in dims), x.dtype)


def _plain(names: str, kind: str) -> None:
    def lower(call: Call, x: Term, dim: Dims = None, keepdim: bool = False, **dtypes: Any) -> Term:
        return _reduced(call, x.cast(call.dtype), kind, _dims(x, dim))

    lowers(names)(lower)


def _truth(name: str, kind: str) -> None:
    def lower(call: Call, x: Term, dim: Dims = None, keepdim: bool = False) -> Term:
        return _reduced(call, x.cast(DType.BOOL), kind, [] if dim == [] else _dims(x, dim))

    lowers(name)(lower)


def _located(name: str) -> None:
    def with_position(call: Call, x: Term, dim: int | None = None, keepdim: bool = False) -> list[Term]:
        if dim is None or not rank_of(x):
            x, dim = call.graph.reshape(x, [layout_of(x.value).count]), 0
        return [call.graph.reshape(part, call.shape) for part in call.graph.reduce(x, f"arg{name}", _dims(x, dim))]

    def position(call: Call, x: Term, dim: int | None = None, keepdim: bool = False) -> Term:
        return with_position(call, x, dim)[1]

    lowers(f"{name}.dim")(with_position)
    lowers(f"arg{name}")(position)


def _cumulative(name: str, kind: str) -> None:
    def lower(call: Call, x: Term, dim: int, dtype: Any = None) -> Term:
        x = x.cast(call.dtype)
        # On a CPU, eager carries an f32 total in f64, which keeps a long scan accurate.
        wide = x.cast(DType.F64 if x.dtype is DType.F32 and not call.graph.on_gpu else x.dtype)
        return call.graph.scan([wide], kind, wrapped(dim, rank_of(x)))[0] if rank_of(x) else x

    lowers(name)(lower)


_plain("sum prims.sum", "add")
_plain("prod prims.prod", "mul")
_plain("prims.xor_sum", "xor")
_plain("amax max.default prims.amax", "max")
_plain("amin min.default prims.amin", "min")
_truth("any", "max")
_truth("all", "min")
_located("max")
_located("min")
_cumulative("cumsum", "add")
_cumulative("cumprod", "mul")


@lowers("mean")
def mean(call: Call, x: Term, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Term:
    wide, dims = x.cast(call.dtype.widened), _dims(x, dim)
    return _reduced(call, wide, "add", dims) / _count(call, wide, dims)


@lowers("var_mean.correction")
def var_mean(
    call: Call, x: Term, dim: Dims = None, correction: Operand | None = None, keepdim: bool = False
) -> list[Term]:
    """Two passes, so that a large mean does not swamp a small spread."""
    if not x.dtype.is_float:
        raise Unsupported(f"the variance of {x.dtype}")
    graph, wide, dims = call.graph, x.cast(x.dtype.widened), _dims(x, dim)
    count = _count(call, wide, dims)
    centre = graph.reduce(wide, "add", dims, keep=True)[0] / count
    deviation = wide - centre
    freedom = (count - graph.tensor(1 if correction is None else correction, wide.dtype)).apply("max", 0)
    return [_reduced(call, deviation * deviation, "add", dims) / freedom, graph.reshape(centre, call.shape)]


@lowers("var.correction prims.var")
def var(call: Call, x: Term, dim: Dims = None, correction: Operand | None = None, **options: Any) -> Term:
    return var_mean(call, x, dim, correction)[0]


@lowers("std_mean.correction")
def std_mean(
    call: Call, x: Term, dim: Dims = None, correction: Operand | None = None, keepdim: bool = False
) -> list[Term]:
    variance, centre = var_mean(call, x, dim, correction)
    return [variance.apply("sqrt"), centre]


@lowers("std.correction")
def std(call: Call, x: Term, dim: Dims = None, correction: Operand | None = None, keepdim: bool = False) -> Term:
    return std_mean(call, x, dim, correction)[0]


@lowers("_softmax")
def softmax(call: Call, x: Term, dim: int, half_to_float: bool) -> Term:
    """One division for each row, as in eager."""
    if not rank_of(x) or call.results[0].count == 0:
        return x - x + 1
    graph, x, dims = call.graph, x.cast(x.dtype.widened), [wrapped(dim, rank_of(x))]
    weights = (x - graph.reduce(x, "max", dims, keep=True)[0]).apply("exp")
    return weights * (1 / graph.reduce(weights, "add", dims, keep=True)[0])
