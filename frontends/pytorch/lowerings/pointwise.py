"""Elementwise operators. As in eager, narrow floats are computed in f32 and rounded once for each operator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from toroid.dialects.core.dtypes import DType
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import Operand, Unsupported, rank_of
from toroid.frontends.pytorch.lowerings.call import Call, Lowering, Registry
from toroid.frontends.pytorch.metadata import dtype_for

lowers = Registry()


def promoted(call: Call, *operands: Operand) -> list[Term]:
    """In the result's type and shape, widened."""
    return [call.graph.tensor(x, call.dtype, call.shape).cast(call.dtype.widened) for x in operands]


def _scaling(call: Call, x: Operand, factor: Operand) -> list[Term]:
    """A single factor goes straight to the wide type, without being rounded to the narrow one first."""
    if isinstance(factor, Term) and rank_of(factor) > 0:
        return promoted(call, x, factor)
    return [*promoted(call, x), call.graph.tensor(factor, call.dtype.widened, call.shape)]


def elementwise(formula: Callable[..., Term]) -> Lowering:
    return lambda call, *operands: formula(*promoted(call, *operands))


def _formula(names: str, formula: Callable[..., Term]) -> None:
    lowers(names)(elementwise(formula))


def _function(names: str, function: str) -> None:
    _formula(names, lambda x, *others: x.apply(function, *others))


def _rounding(name: str, function: str) -> None:
    _formula(f"{name}.default prims.{name}", lambda x: x.apply(function) if x.dtype.is_float else x)


def _comparison(name: str, compare: Callable[[Term, Term], Term]) -> None:
    def lower(call: Call, a: Operand, b: Operand) -> Term:
        dtype = common_dtype(call.traced_arguments)
        return compare(*(call.graph.tensor(x, dtype, call.shape) for x in (a, b)))

    lowers(f"{name} prims.{name}")(lower)


def common_dtype(pair: Sequence[Any]) -> DType:
    """That two traced arguments promote to."""
    return dtype_for(torch.result_type(*map(_stand_in, pair)))


def _stand_in(argument: Any) -> Any:
    """Something that promotes as the argument does, and has no symbols to specialise."""
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(argument), argument)


def _logical(name: str, function: str) -> None:
    def lower(call: Call, a: Term, b: Term) -> Term:
        return a.cast(DType.BOOL).apply(function, b.cast(DType.BOOL))

    lowers(f"logical_{name}")(lower)


for _name in ("neg", "abs", "sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "tanh", "erf", "sin", "cos"):
    _function(f"{_name} prims.{_name}", _name)
for _name in ("floor", "ceil", "trunc", "round"):
    _rounding(_name, _name)
for _name in ("and", "or", "xor"):
    _function(f"bitwise_{_name} __{_name}__ prims.bitwise_{_name}", _name)
    _logical(_name, _name)
_function("prims.add", "add")
_function("prims.sub", "sub")
_function("prims.div", "div")
_function("maximum prims.maximum clamp_min", "max")
_function("minimum prims.minimum clamp_max", "min")
_function("fmod prims.fmod", "rem")
_function("remainder prims.remainder", "mod")
_function("copysign", "copysign")
_function("bitwise_left_shift __lshift__ prims.shift_left", "shl")
_function("bitwise_right_shift __rshift__ prims.shift_right_arithmetic", "shr")
_formula("prims.fma", lambda a, b, c: a.apply("fma", b, c) if a.dtype.is_float else a * b + c)
_formula("bitwise_not prims.bitwise_not", lambda x: ~x)
_formula("reciprocal prims.reciprocal", lambda x: 1 / x)
_formula("rsqrt prims.rsqrt", lambda x: 1 / x.apply("sqrt"))
_formula("relu", lambda x: x.apply("max", 0))
_formula("sigmoid", lambda x: 1 / ((-x).apply("exp") + 1))
_formula("silu", lambda x: x / ((-x).apply("exp") + 1))
_formula("sign sgn prims.sign", lambda x: x if x.dtype is DType.BOOL else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype))
_formula("fmax prims.fmax", lambda a, b: ((a < b) | a.is_nan()).select(b, a))
_formula("fmin prims.fmin", lambda a, b: ((b < a) | a.is_nan()).select(b, a))
_comparison("eq", lambda a, b: a.apply("eq", b))
_comparison("ne", lambda a, b: a.apply("ne", b))
_comparison("lt", lambda a, b: a < b)
_comparison("le", lambda a, b: a <= b)
_comparison("gt", lambda a, b: a > b)
_comparison("ge", lambda a, b: a >= b)


def _scaled_sum(call: Call, a: Operand, b: Operand, alpha: Operand, *, negated: bool) -> Term:
    x, y = promoted(call, a, b)
    if alpha == 1:
        return x - y if negated else x + y
    (factor,) = promoted(call, alpha)
    factor = -factor if negated else factor
    return y.apply("fma", factor, x) if x.dtype.is_float else x + y * factor  # eager does not round the product


@lowers("add")
def add(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Term:
    return _scaled_sum(call, a, b, alpha, negated=False)


@lowers("sub")
def sub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Term:
    return _scaled_sum(call, a, b, alpha, negated=True)


@lowers("rsub")
def rsub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Term:
    return sub(call, b, a, alpha)


@lowers("mul prims.mul")
def mul(call: Call, a: Operand, b: Operand) -> Term:
    x, y = _scaling(call, a, b)
    return x * y


@lowers("div true_divide")
def div(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Term:
    x, y = _scaling(call, a, b)
    if rounding_mode is not None and call.dtype.widened is not call.dtype:
        raise Unsupported("rounded division in a narrow type")  # eager rounds its steps, on some paths
    if rounding_mode == "floor":
        return x.apply("floordiv", y)
    return (x / y).apply("trunc") if rounding_mode == "trunc" and x.dtype.is_float else x / y


@lowers("floor_divide")
def floor_divide(call: Call, a: Operand, b: Operand) -> Term:
    return div(call, a, b, "floor")


@lowers("pow prims.pow")
def power(call: Call, base: Operand, exponent: Operand) -> Term:
    (x,) = promoted(call, base)
    if isinstance(exponent, int | float):
        # For floats, only the exponents that eager also multiplies out.
        if exponent in (0, 1, 2, 3) or (not x.dtype.is_float and exponent > 0):
            return _whole_power(x, int(exponent))
        if x.dtype.is_float and exponent in (-1, -2):
            return 1 / _whole_power(x, -int(exponent))
        if exponent in (0.5, -0.5) and x.dtype is call.dtype:
            return x.apply("sqrt") if exponent > 0 else 1 / x.apply("sqrt")
    if not x.dtype.is_float and isinstance(exponent, int):
        raise Unsupported("a negative power of integers, which eager refuses")
    return x.apply("pow" if x.dtype.is_float else "ipow", *promoted(call, exponent))


def _whole_power(x: Term, exponent: int) -> Term:
    if exponent < 2:
        return x if exponent else x.like(1)
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


@lowers("round.decimals")
def round_to_decimals(call: Call, operand: Term, decimals: int) -> Term:
    if not operand.dtype.is_float:
        raise Unsupported("rounding integers to decimals")
    (x,), scale = promoted(call, operand), 10.0 ** min(abs(decimals), 308)
    return (x / scale).apply("round") * scale if decimals < 0 else (x * scale).apply("round") / scale


@lowers("clamp")
def clamp(call: Call, x: Term, min: Operand | None = None, max: Operand | None = None) -> Term:
    (result,) = promoted(call, x)
    for function, bound in (("max", min), ("min", max)):
        if isinstance(bound, int) and not x.dtype.is_float and call.dtype.convert(bound) != bound:
            raise Unsupported("a bound outside the type")
        if bound is not None:
            result = result.apply(function, *promoted(call, bound))
    return result


@lowers("where.self where.Scalar where.ScalarSelf where.ScalarOther prims.where")
def where(call: Call, condition: Term, a: Operand, b: Operand) -> Term:
    return condition.cast(DType.BOOL).select(*(call.graph.tensor(x, call.dtype, call.shape) for x in (a, b)))


@lowers("masked_fill")
def masked_fill(call: Call, x: Term, mask: Term, value: Operand) -> Term:
    return where(call, mask, value, x)


@lowers("logical_not")
def logical_not(call: Call, x: Term) -> Term:
    return ~x.cast(DType.BOOL)


@lowers("isnan")
def isnan(call: Call, x: Term) -> Term:
    return x.is_nan()


@lowers("isinf")
def isinf(call: Call, x: Term) -> Term:
    return abs(x).apply("eq", math.inf) if x.dtype.is_float else call.graph.full(False, DType.BOOL, call.shape)


@lowers("prims.isfinite")
def isfinite(call: Call, x: Term) -> Term:
    return abs(x) < math.inf if x.dtype.is_float else call.graph.full(True, DType.BOOL, call.shape)


@lowers("view.dtype")
def reinterpret(call: Call, x: Term, dtype: torch.dtype) -> Term:
    # Registers hold these floats as f32, and that conversion would change the bits of some NaNs.
    if x.dtype.size != call.dtype.size or {x.dtype, call.dtype} & {DType.BOOL, DType.F16, DType.F8E5M2}:
        raise Unsupported(f"a view of {x.dtype} as {call.dtype}")
    return x.bitcast(call.dtype)
