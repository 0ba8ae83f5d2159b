"""What stands for an MLIR value while a graph is built.

A tensor is a `Term`, or a `Complex` pair of them. A tuple is a Python tuple, a token is None, and an `index` that
follows from the sizes may be an `Expr`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from toroid.dialects import graph
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import Shape, TensorType
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, rank_of, shape_of
from toroid.dialects.index import Expr


@dataclass(frozen=True)
class Complex:
    real: Term
    imag: Term

    @property
    def dtype(self) -> DType:
        return self.real.dtype

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def __iter__(self) -> Iterator[Term]:
        return iter((self.real, self.imag))

    def map(self, function: Callable[[Term], Term]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def __mul__(self, other: Complex) -> Complex:
        (a, b), (c, d) = self, other
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """By Smith's method, which squares nothing. Over zero, each part is divided as a real number."""
        (a, b), (c, d) = self, other
        is_wide = abs(c) >= abs(d)
        large, small = is_wide.select(c, d), is_wide.select(d, c)
        ratio = small.apply("eq", 0).select(0, small / large)
        divisor = large + small * ratio
        real, imag = is_wide.select(a + b * ratio, a * ratio + b), is_wide.select(b - a * ratio, b * ratio - a)
        return Complex(real / divisor, imag / divisor)


Tensor = Term | Complex


def parts_of(x: Tensor) -> list[Term]:
    return list(x) if isinstance(x, Complex) else [x]


def each_part(function: Callable[..., Term], *tensors: Tensor) -> Tensor:
    """A function that treats real and imaginary parts alike, on tensors that are all real or all complex."""
    parts = [function(*alike) for alike in zip(*map(parts_of, tensors), strict=True)]
    return Complex(*parts) if isinstance(tensors[0], Complex) else parts[0]


def mapped(function: Callable[[Term], Term], tensors: Iterable[Tensor]) -> list[Tensor]:
    return [each_part(function, x) for x in tensors]


def terms_in(values: Iterable[Any]) -> list[Term]:
    terms = []
    for value in values:
        if isinstance(value, Term):
            terms.append(value)
        elif isinstance(value, Complex | tuple):
            terms += terms_in(value)
    return terms


def with_terms(values: Iterable[Any], terms: Iterable[Term]) -> list[Any]:
    """The reverse of `terms_in`: values like these, of other terms."""
    remaining = iter(terms)

    def rebuilt(value: Any) -> Any:
        if isinstance(value, Complex):
            return Complex(next(remaining), next(remaining))
        if isinstance(value, tuple):
            return tuple(map(rebuilt, value))
        return next(remaining) if isinstance(value, Term) else value

    return list(map(rebuilt, values))


def unpaired(builder: GraphBuilder, pairs: Term) -> Complex:
    """From the way that a complex tensor lies in memory: with a last dimension of two."""
    last, shape = rank_of(pairs) - 1, shape_of(pairs)[:-1]
    return Complex(*(builder.reshape(builder.slice(pairs, last, at, 1), shape) for at in (0, 1)))


def paired(builder: GraphBuilder, z: Complex) -> Term:
    return builder.stack(list(z), len(z.shape))


def literal(builder: GraphBuilder, array: Any) -> Term:
    """A NumPy array as a constant, which is one number if all its elements have the same bits."""
    dtype = DType.of_numpy(array.dtype)
    assert dtype is not None, array.dtype
    if array.size == 0:
        return builder.full(0, dtype, array.shape)
    bits, first = array.view(f"u{dtype.size}"), (0,) * array.ndim
    if not any(array.strides) or (bits == bits[first]).all():
        value = array[first].item()
        if value == value or np.asarray(math.nan).astype(array.dtype).tobytes() == array[first].tobytes():
            return builder.full(value, dtype, array.shape)
        if array.size > 1:  # any other NaN keeps its sign and its payload only in a literal
            return builder.expand(literal(builder, np.asarray(array[first])), tuple(map(Expr.of, array.shape)))
    return builder.insert(graph.LiteralOp.make([], [TensorType.of(dtype, array.shape)], elements=array.tobytes()))[0]
