"""Spell constants and elementwise functions as Triton expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from toroid.backends.triton.printing.python import is_float8, listed, triton_type, tupled
from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.elem import float8
from toroid.dialects.elem.functions import FUNCTIONS, Function
from toroid.dialects.elem.term import Term
from toroid.dialects.kernel import TileShape, joined_shape, padded

Formula = Callable[..., Sequence[Term]]
Define = Callable[[str, Sequence[DType], Formula], str]
"""Prints a formula as a function for operands of these types, and gives its name."""

_PLAIN_OPERATORS = {"div": "{0} // {1}", "rem": "{0} % {1}", "shl": "{0} << {1}", "shr": "{0} >> {1}"}
"""For integers, where a constant on the right rules out the cases that Triton leaves undefined."""


@dataclass(frozen=True)
class Code:
    """An expression. Triton broadcasts by itself, so its shape may be smaller than that of the tile it stands for."""

    text: str
    dtype: DType
    shape: TileShape = ()
    number: Number | None = None
    """If it is a constant."""

    def spread(self, shape: TileShape) -> str:
        """With exactly this shape."""
        if self.number is not None:
            return constant(self.number, self.dtype, shape).text
        if shape == self.shape:
            return self.text
        missing = len(shape) - len(self.shape) if self.shape else 0
        text = f"({self.text})[{listed([None] * missing + [':'] * len(self.shape))}]" if missing else self.text
        return (
            text
            if padded(self.shape, len(shape)) == shape and self.shape
            else f"tl.broadcast_to({text}, {tupled(shape)})"
        )


def _literal(value: Number) -> str:
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _is_negative_zero(value: Number) -> bool:
    return value == 0 and math.copysign(1, value) < 0


def constant(value: Number, dtype: DType, shape: TileShape = ()) -> Code:
    if is_float8(dtype):
        text = f"tl.full({tupled(shape)}, {int(dtype.cast(value).view(np.uint8))}, tl.uint8)"
    elif dtype.widened is not dtype:
        text = f"{constant(value, dtype.widened, shape).text}.to({triton_type(dtype)})"
    elif _is_negative_zero(value):  # Triton would take it for zero
        text = f"tl.full({tupled(shape)}, {-(1 << 8 * dtype.size - 1)}, tl.int{8 * dtype.size})"
        text += f".to({triton_type(dtype)}, bitcast=True)"
    else:
        text = f"tl.full({tupled(shape)}, {_literal(value)}, {triton_type(dtype)})"
    return Code(text, dtype, shape, value)


def _may_be_bare(code: Code) -> bool:
    """Whether Triton, which reads a Python number as f32 or i32 if it can, reads this one as meant."""
    if code.number is None or _is_negative_zero(code.number):
        return False
    if code.dtype is DType.F32:
        return not 0 < abs(code.number) < 2.0**-126
    if code.dtype is DType.I64:  # between these limits it would read a u32
        return not 2**31 <= code.number < 2**32
    return code.dtype is DType.I32


def _exact_inverse(code: Code) -> Code | None:
    """That of a power of two. Triton would divide by it in full, where LLVM multiplies."""
    if code.number is None or not code.dtype.is_float or abs(math.frexp(code.number)[0]) != 0.5:
        return None
    inverse = code.dtype.convert(1 / code.number)
    return constant(inverse, code.dtype) if inverse * code.number == 1 else None


class Speller:
    def __init__(self, define: Define) -> None:
        self._define = define

    def apply(self, function: str, operands: Sequence[Code], dtype: DType) -> Code:
        row, own = FUNCTIONS[function], operands[-1].dtype
        if function == "cast":
            return self.cast(operands[0], dtype)
        if function == "bitcast":
            same = triton_type(own) == triton_type(dtype)
            text = operands[0].text if same else f"({operands[0].text}).to({triton_type(dtype)}, bitcast=True)"
            return Code(text, dtype, operands[0].shape)
        if own.widened is not own and function != "select":
            wide = [self.cast(operand, own.widened) for operand in operands]
            return self.cast(self.apply(function, wide, row.result_dtype([own.widened])), dtype)
        if function == "div" and (inverse := _exact_inverse(operands[1])) is not None:
            return self.apply("mul", [operands[0], inverse], dtype)
        shape = joined_shape(operand.shape for operand in operands)
        return Code(self._spelled(row, operands), dtype, shape)

    def _spelled(self, row: Function, operands: Sequence[Code]) -> str:
        last = operands[-1]
        template = row.triton_spelling(last.dtype)
        if template is None:
            assert row.expansion is not None, row.name
            return self.call(f"{row.name}_{last.dtype}", operands, partial(_single, row.expansion))
        if row.name in _PLAIN_OPERATORS and not last.dtype.is_float and last.number is not None:
            safe = 0 <= last.number < 8 * last.dtype.size if row.name.startswith("sh") else last.number > 0
            template = _PLAIN_OPERATORS[row.name] if safe else template
        # A bare number takes its type from the tensor beside it, but only in an operator or in a built-in.
        peers = operands[row.name == "select" :]
        adapts = template.startswith(("{", "tl.", "m")) and any(peer.number is None for peer in peers)
        adapts |= row.name == "select" and last.dtype is DType.F32
        texts = [
            _literal(x.number) if adapts and x.number is not None and _may_be_bare(x) else x.text for x in operands
        ]
        if len(operands) > 2 and row.name != "select":  # it does not broadcast scalars against tiles
            texts = [x.spread(joined_shape(y.shape for y in operands)) for x in operands]
        return template.format(*(f"({text})" for text in texts))

    def call(self, name: str, operands: Sequence[Code], formula: Formula) -> str:
        defined = self._define(name, [operand.dtype for operand in operands], formula)
        shape = joined_shape(operand.shape for operand in operands)
        return f"{defined}({listed(x.spread(shape) for x in operands)})"

    def cast(self, x: Code, dtype: DType) -> Code:
        source = x.dtype
        if source is dtype:
            return x
        if x.number is not None and source.is_float and dtype.is_float:
            return constant(dtype.convert(x.number), dtype)
        if DType.F32 not in (source, dtype) and (source.widened is not source or dtype.widened is not dtype):
            return self.cast(self.cast(x, DType.F32), dtype)
        if is_float8(source) or is_float8(dtype):
            convert, narrow = (float8.decode, source) if is_float8(source) else (float8.encode, dtype)
            operand = Code(x.text, DType.U8) if is_float8(source) else x
            text = self.call(f"{convert.__name__}_{narrow}", [operand], lambda each: [convert(each, narrow)])
        elif dtype is DType.BOOL:
            text = f"({x.text}) != 0"
        elif source.is_float and not dtype.is_float and dtype not in (DType.I32, DType.I64, DType.U64):
            # As in PyTorch, a narrow integer wraps.
            return self.cast(self.cast(x, DType.I32 if dtype.size < 4 else DType.I64), dtype)
        else:
            text = f"({x.text}).to({triton_type(dtype)})"
        return Code(text, dtype, x.shape)


def _single(formula: Callable[..., Term], *operands: Term) -> list[Term]:
    return [formula(*operands)]
