"""Conversions between f32 and the bits of an 8-bit float, as formulas, since few machines have them."""

from __future__ import annotations

import math

from toroid.dialects.core.dtypes import DType
from toroid.dialects.elem.term import Term

_FORMATS = {DType.F8E4M3: (3, 7), DType.F8E5M2: (2, 15)}
"""The bits of the fraction, and the bias of the exponent."""

_NAN = 0x7F


def decode(bits: Term, dtype: DType) -> Term:
    fraction, bias = _FORMATS[dtype]
    wide = bits.cast(DType.I32)
    size = wide & 0x7F
    normal = ((size << (23 - fraction)) + ((127 - bias) << 23)).bitcast(DType.F32)
    value = (size < 1 << fraction).select(size.cast(DType.F32) * 2.0 ** (1 - bias - fraction), normal)
    if dtype is DType.F8E5M2:
        value = size.apply("eq", 0x7C).select(math.inf, (size > 0x7C).select(math.nan, value))
    else:
        value = size.apply("eq", _NAN).select(math.nan, value)
    return (value.bitcast(DType.I32) | ((wide & 0x80) << 24)).bitcast(DType.F32)


def encode(x: Term, dtype: DType) -> Term:
    """To the nearest, ties to even. Beyond the range, e5m2 gives infinity and e4m3, which has none, its largest."""
    fraction, bias = _FORMATS[dtype]
    dropped = 23 - fraction
    size = abs(x).apply("min", 448 if dtype is DType.F8E4M3 else 65536)
    wide = size.bitcast(DType.I32)
    normal = (wide - ((127 - bias) << 23) + ((1 << dropped - 1) - 1) + ((wide >> dropped) & 1)) >> dropped
    # Adding this leaves the multiple of the least subnormal in the low bits.
    shifter = x.like(2.0 ** (24 - bias - fraction))
    subnormal = (size + shifter).bitcast(DType.I32) - shifter.bitcast(DType.I32)
    bits = x.is_nan().select(_NAN, (size < 2.0 ** (1 - bias)).select(subnormal, normal))
    return (bits | ((x.bitcast(DType.I32) >> 24) & 0x80)).cast(DType.U8)
