"""Elementwise functions as z3's terms. Integers are bit vectors, and floats are IEEE 754's or real numbers.

A function that has no spelling here is uninterpreted, so that what is proved holds whatever it does.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import z3

from toroid.dialects.core.dtypes import DType, Number

Spellings = Mapping[str, Callable[..., Any]]

_FORMATS = {DType.F8E5M2: (5, 3), DType.F16: (5, 11), DType.BF16: (8, 8), DType.F32: (8, 24), DType.F64: (11, 53)}
_ARITHMETIC: Spellings = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg}
_ORDER: Spellings = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}
_EXTREMES: Spellings = {
    "max": lambda a, b: z3.If(a < b, b, a),
    "min": lambda a, b: z3.If(b < a, b, a),
    "abs": lambda a: z3.If(a < 0, -a, a),
}
_BITS: Spellings = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "shl": operator.lshift}


def _total(divide: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: z3.If(b == 0, b, divide(a, b))


_SIGNED: Spellings = {
    **_ARITHMETIC,
    **_ORDER,
    **_EXTREMES,
    **_BITS,
    "shr": operator.rshift,
    "div": _total(operator.truediv),
    "rem": _total(z3.SRem),
    "mod": _total(operator.mod),
    "floordiv": _total(lambda a, b: z3.If(z3.SRem(a, b) == a % b, a / b, a / b - 1)),
}
_UNSIGNED: Spellings = {
    **_ARITHMETIC,
    **_ORDER,
    **_BITS,
    **dict.fromkeys(("div", "floordiv"), _total(z3.UDiv)),
    **dict.fromkeys(("rem", "mod"), _total(z3.URem)),
    "shr": z3.LShR,
    "lt": z3.ULT,
    "le": z3.ULE,
    "abs": lambda a: a,
    "max": lambda a, b: z3.If(z3.ULT(a, b), b, a),
    "min": lambda a, b: z3.If(z3.ULT(b, a), b, a),
}
_LOGICAL: Spellings = {
    **dict.fromkeys(("and", "mul", "min"), z3.And),
    **dict.fromkeys(("or", "add", "max"), z3.Or),
    **dict.fromkeys(("xor", "ne"), z3.Xor),
    "eq": operator.eq,
    "lt": lambda a, b: z3.And(z3.Not(a), b),
    "le": z3.Implies,
}
_FLOATS: Spellings = {
    "add": lambda a, b: z3.fpAdd(z3.RNE(), a, b),
    "sub": lambda a, b: z3.fpSub(z3.RNE(), a, b),
    "mul": lambda a, b: z3.fpMul(z3.RNE(), a, b),
    "div": lambda a, b: z3.fpDiv(z3.RNE(), a, b),
    "sqrt": lambda a: z3.fpSqrt(z3.RNE(), a),
    "floor": lambda a: z3.fpRoundToIntegral(z3.RTN(), a),
    "ceil": lambda a: z3.fpRoundToIntegral(z3.RTP(), a),
    "trunc": lambda a: z3.fpRoundToIntegral(z3.RTZ(), a),
    "round": lambda a: z3.fpRoundToIntegral(z3.RNE(), a),
    "neg": z3.fpNeg,
    "abs": z3.fpAbs,
    "lt": z3.fpLT,
    "le": z3.fpLEQ,
    "eq": z3.fpEQ,
    "ne": z3.fpNEQ,
    "max": lambda a, b: z3.If(z3.Or(z3.fpLT(a, b), z3.fpIsNaN(b)), b, a),
    "min": lambda a, b: z3.If(z3.Or(z3.fpLT(b, a), z3.fpIsNaN(b)), b, a),
}
_REALS: Spellings = {
    **_ARITHMETIC,
    **_ORDER,
    **_EXTREMES,
    "div": operator.truediv,
    "fma": lambda a, b, c: a * b + c,
    "floor": lambda a: z3.ToReal(z3.ToInt(a)),
    "ceil": lambda a: -z3.ToReal(z3.ToInt(-a)),
}
_LIMITS = {"exp": (0.0, math.inf), "expm1": (-1.0, math.inf), "tanh": (-1.0, 1.0), "erf": (-1.0, 1.0)}
"""What these round to below -1000 and above 1000, in any type."""


class Formulas:
    def __init__(self, *, is_real: bool) -> None:
        self.is_real = is_real
        self.facts: list[Any] = []
        """What is known of the uninterpreted functions in the terms so far."""

    def sort(self, dtype: DType) -> Any:
        if not dtype.is_float:
            return z3.BoolSort() if dtype is DType.BOOL else z3.BitVecSort(8 * dtype.size)
        return z3.RealSort() if self.is_real else z3.FPSort(*_FORMATS.get(dtype, _FORMATS[DType.F16]))

    def variable(self, name: str, dtype: DType) -> Any:
        return z3.Const(name, self.sort(dtype))

    def constant(self, value: Number, dtype: DType) -> Any:
        if not dtype.is_float:
            return z3.BoolVal(bool(value)) if dtype is DType.BOOL else z3.BitVecVal(int(value), 8 * dtype.size)
        if self.is_real:
            return z3.RealVal(str(Fraction(value))) if math.isfinite(value) else z3.Real(str(value))
        bits = z3.BitVecVal(int(np.float64(value).view(np.uint64)), 64)
        return z3.simplify(z3.fpFPToFP(z3.RNE(), z3.fpBVToFP(bits, z3.Float64()), self.sort(dtype)))

    def apply(self, function: str, operands: Sequence[Any], dtypes: Sequence[DType], dtype: DType) -> Any:
        given = dtypes[-1]
        if function == "select":
            return z3.If(*operands)
        if function == "cast":
            return self._cast(operands[0], given, dtype)
        if given.widened is not given and not self.is_real:
            wide = [self._cast(x, given, DType.F32) for x in operands]
            result = self.apply(function, wide, [DType.F32] * len(wide), dtype.widened)
            return self._cast(result, dtype.widened, dtype)
        floats = _REALS if self.is_real else _FLOATS
        spellings = {"f": floats, "i": _SIGNED, "u": _UNSIGNED, "b": _LOGICAL}[given.kind]
        if function in spellings:
            return spellings[function](*operands)
        result = self._uninterpreted(function, operands, dtypes, dtype)
        if self.is_real and function == "sqrt":
            self.facts.append(z3.Implies(operands[0] >= 0, z3.And(result >= 0, result * result == operands[0])))
        if self.is_real and function == "exp":
            self.facts += [result > 0, (result <= 1) == (operands[0] <= 0)]
        if self.is_real and function in ("sin", "cos", "tanh", "erf"):
            self.facts += [result >= -1, result <= 1]
        if not self.is_real and function in _LIMITS:
            x, far = operands[0], self.constant(1000, given)
            below, above = (self.constant(limit, dtype) for limit in _LIMITS[function])
            self.facts += [z3.Implies(z3.fpLT(x, -far), result == below), z3.Implies(z3.fpLT(far, x), result == above)]
        return result

    def _uninterpreted(self, function: str, operands: Sequence[Any], dtypes: Sequence[DType], dtype: DType) -> Any:
        is_typed = not self.is_real or function == "bitcast"
        name = " ".join([function, *(each if is_typed or not each.is_float else "real" for each in (*dtypes, dtype))])
        return z3.Function(name, *(x.sort() for x in operands), self.sort(dtype))(*operands)

    def _cast(self, x: Any, given: DType, dtype: DType) -> Any:
        if given is dtype or (self.is_real and given.is_float and dtype.is_float):
            return x
        if given is DType.BOOL:
            return z3.If(x, self.constant(1, dtype), self.constant(0, dtype))
        if dtype is DType.BOOL:
            return self.apply("ne", [x, self.constant(0, given)], [given, given], dtype)
        if not given.is_float and not dtype.is_float:
            extend, extra = z3.SignExt if given.kind == "i" else z3.ZeroExt, 8 * (dtype.size - given.size)
            return extend(extra, x) if extra > 0 else z3.Extract(8 * dtype.size - 1, 0, x)
        if dtype not in _FORMATS:  # to an integer it may overflow, and to f8e4m3 it saturates
            return self._uninterpreted("cast", [x], [given], dtype)
        if self.is_real:
            return z3.ToReal(z3.BV2Int(x, is_signed=given.kind == "i"))
        convert = z3.fpFPToFP if given.is_float else z3.fpSignedToFP if given.kind == "i" else z3.fpUnsignedToFP
        return z3.fpFPToFP(z3.RNE(), convert(z3.RNE(), x, self.sort(dtype.widened)), self.sort(dtype))


def number_of(value: Any, dtype: DType) -> Number:
    """What a model gives for a variable."""
    if dtype is DType.BOOL:
        return bool(z3.is_true(value))
    if not dtype.is_float:
        return dtype.convert(value.as_long())
    if z3.is_fp(value):
        if value.isNaN():
            return math.nan
        bits = z3.simplify(z3.fpToIEEEBV(z3.fpFPToFP(z3.RNE(), value, z3.Float64())))
        return float(np.uint64(bits.as_long()).view(np.float64))
    fraction = (value.approx(20) if z3.is_algebraic_value(value) else value).as_fraction()
    return dtype.convert(float(min(max(fraction, -(10**300)), 10**300)))
