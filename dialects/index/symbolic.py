"""Conversion to and from SymPy. Importing this module imports SymPy; the rest of the algebra does not."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import sympy

from toroid.dialects.index.expr import ZERO, Atom, Expr, maximum, minimum, product


def to_sympy(expr: Expr) -> Any:
    return sympy.Add(*(sympy.Mul(coefficient, *map(_atom, monomial)) for monomial, coefficient in expr.terms))


def _atom(atom: Atom) -> Any:
    if isinstance(atom, str):
        return sympy.Symbol(atom, integer=True)
    left, right = to_sympy(atom.left), to_sympy(atom.right)
    if atom.kind == "floordiv":
        return sympy.floor(left / right)
    return {"mod": sympy.Mod, "min": sympy.Min, "max": sympy.Max}[atom.kind](left, right)


# By class name, so that PyTorch's own SymPy functions are understood without importing them.
_DIVISIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), Expr.__floordiv__),
    **dict.fromkeys(("Mod", "PythonMod"), Expr.__mod__),
}
_ROUNDINGS = ("TruncToInt", "FloorToInt", "CeilToInt", "RoundToInt")


def _exactly_scaled(value: Any) -> tuple[Any, Fraction] | None:
    """`n` and `c`, for the floor of `c * float(n)` where `c` has so few digits that the product does not round."""
    if type(value).__name__ not in ("TruncToInt", "FloorToInt"):
        return None
    factor, rest = value.args[0].as_coeff_Mul()
    if type(rest).__name__ != "ToFloat" or not rest.args[0].is_nonnegative:
        return None
    ratio = Fraction(float(factor))
    return (rest.args[0], ratio) if ratio > 0 and max(ratio.numerator, ratio.denominator) < 1 << 10 else None


def is_opaque(value: Any) -> bool:
    """Whether it is an integer that is rounded from a float, and that no polynomial gives: int(0.7 * 90) is 62."""
    return type(value).__name__ in _ROUNDINGS and _exactly_scaled(value) is None


def symbol_name(value: Any) -> str:
    """Of a symbol, or of the size that stands for an opaque value."""
    return str(value.name) if value.is_Symbol else f"rounded_{hashlib.sha256(str(value).encode()).hexdigest()[:8]}"


def from_sympy(value: Any, symbols: Mapping[str, Expr] | None = None) -> Expr:
    """Convert an integer expression, or raise ValueError. `symbols`, if given, has every allowed name."""
    value = sympy.sympify(value)
    kind = type(value).__name__
    if value.is_Integer:
        return Expr.of(int(value))
    if value.is_Symbol or (symbols is not None and is_opaque(value)):
        if symbols is not None and symbol_name(value) not in symbols:
            raise ValueError(f"the size {value} is not known from the arguments")
        return Expr.of(value.name) if symbols is None else symbols[symbol_name(value)]
    if (scaled := _exactly_scaled(value)) is not None:
        return from_sympy(scaled[0], symbols) * scaled[1].numerator // scaled[1].denominator
    if kind == "floor" or kind in _DIVISIONS:
        left, right = sympy.together(value.args[0]).as_numer_denom() if kind == "floor" else value.args
        divisor = from_sympy(right, symbols)
        if right.is_positive is False or any(c < 0 for monomial, c in divisor.terms if monomial):
            raise ValueError(f"the divisor in {value} may be negative")
        return _DIVISIONS.get(kind, Expr.__floordiv__)(from_sympy(left, symbols), divisor)
    if value.is_Pow and value.exp.is_Integer and value.exp >= 0:
        return product([from_sympy(value.base, symbols)] * int(value.exp))
    if kind not in ("Add", "Mul", "Min", "Max"):
        raise ValueError(f"{value} is not an integer polynomial with floordiv, mod, min and max")
    parts = [from_sympy(argument, symbols) for argument in value.args]
    if kind in ("Min", "Max"):
        return functools.reduce(minimum if kind == "Min" else maximum, parts)
    return sum(parts, ZERO) if kind == "Add" else product(parts)
