"""Evaluate index expressions and conditions, for one row of a tile at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from toroid.backends.llvm.printing.vectors import Vectors, operand, text_of, width_of
from toroid.dialects.core.dtypes import DType
from toroid.dialects.elem.term import Term
from toroid.dialects.index import ZERO, Atom, Expr
from toroid.dialects.kernel import LANES, TileShape, padded

_NARROW_LIMIT = 1 << 30


@dataclass(frozen=True)
class Tile:
    """A tile in registers: one vector for each row, the rows in row-major order."""

    shape: TileShape
    rows: Sequence[Term]

    def row(self, outer: int, inner: int) -> Term:
        """The row at `lane2` and `lane1`, repeating the dimensions of size one."""
        planes, height, _ = padded(self.shape, len(LANES))
        return self.rows[outer % planes * height + inner % height]


def row_positions(shape: TileShape) -> Iterator[tuple[int, int]]:
    planes, height, _ = padded(shape, len(LANES))
    return ((outer, inner) for outer in range(planes) for inner in range(height))


def row_width(shape: TileShape) -> int:
    return shape[-1] if shape else 1


class Row:
    """Where `lane1` and `lane2` are fixed, and `lane0` takes the given values across a vector."""

    def __init__(
        self, vectors: Vectors, names: Mapping[str, Tile], at: tuple[int, int] = (0, 0), width: int = 1
    ) -> None:
        self.vectors, self.names, self.at, self.width = vectors, names, at, width
        self._fixed = {LANES[2]: Expr.of(at[0]), LANES[1]: Expr.of(at[1])}
        if width == 1:
            self._fixed[LANES[0]] = Expr.of(0)

    def is_indirect(self, expr: Expr) -> bool:
        """Whether the lanes differ by more than their position."""
        return any(name in self.names and row_width(self.names[name].shape) > 1 for name in expr.names)

    def parts(self, expr: Expr) -> tuple[Expr, Expr]:
        """The terms that are the same in every lane, and the others."""
        expr = expr.substitute(self._fixed)
        moving = {name for name in expr.names if name == LANES[0] or self.is_indirect(Expr.of(name))}
        if not moving:
            return expr, ZERO
        varying = Expr.from_terms(t for t in expr.terms if any(Expr.of(atom).names & moving for atom in t[0]))
        return expr - varying, varying

    def scalar(self, expr: Expr) -> str:
        return text_of(self.value(expr))

    def value(self, expr: Expr, lanes: Sequence[int] | None = None) -> Term:
        """A scalar if all lanes agree."""
        uniform, varying = self.parts(expr)
        if varying == 0:
            return self._sum(uniform, lanes)
        if varying.names == {LANES[0]}:
            pattern = self.vectors.numbers(self._pattern(varying, lanes), DType.I64)
        else:
            pattern = self._sum(varying, lanes)
        return pattern if uniform == 0 else pattern + self._sum(uniform, lanes)

    def mask(self, conditions: Sequence[Expr], lanes: Sequence[int] | None = None) -> Term | None:
        masks = [self._holds(condition, lanes) for condition in conditions]
        return functools.reduce(operator.and_, masks) if masks else None

    def _holds(self, condition: Expr, lanes: Sequence[int] | None) -> Term:
        uniform, varying = self.parts(condition)
        if varying.names == {LANES[0]} and max(map(abs, pattern := self._pattern(varying, lanes))) < _NARROW_LIMIT:
            # Comparing in 32 bits takes half the registers.
            threshold = self.value(-uniform).apply("max", -_NARROW_LIMIT).apply("min", _NARROW_LIMIT)
            return threshold.cast(DType.I32) <= self.vectors.numbers(pattern, DType.I32)
        return self.value(condition, lanes) >= 0

    def _pattern(self, expr: Expr, lanes: Sequence[int] | None) -> list[int]:
        return [int(v) for v in expr.evaluate({LANES[0]: np.array(lanes or range(self.width))})]

    def _sum(self, expr: Expr, lanes: Sequence[int] | None) -> Term:
        total: Term | None = None
        for monomial, coefficient in expr.terms:
            factors = [self._atom(atom, lanes) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.append(self.vectors.number(coefficient, DType.I64))
            term = functools.reduce(operator.mul, sorted(factors, key=width_of))
            total = term if total is None else total + term
        return self.vectors.number(0, DType.I64) if total is None else total

    def _atom(self, atom: Atom, lanes: Sequence[int] | None) -> Term:
        if isinstance(atom, str):
            return self.value(Expr.of(atom), lanes) if atom == LANES[0] else self.names[atom].row(*self.at)
        left, right = self.value(atom.left, lanes), self.value(atom.right, lanes)
        if not atom.divides:
            return left.apply(atom.kind, right)
        divisor = atom.right.constant
        if divisor is not None and divisor & (divisor - 1) == 0:
            return left >> divisor.bit_length() - 1 if atom.kind == "floordiv" else left & divisor - 1
        width = max(width_of(left), width_of(right))
        # Only an empty loop has a zero divisor, but its bounds are still computed.
        left, right = self.vectors.splat(left, width), self.vectors.splat(right.apply("max", 1), width)
        sign = left >> 63
        quotient = self.vectors.emit(f"udiv {operand(left ^ sign)}, {text_of(right)}", DType.I64, width) ^ sign
        return quotient if atom.kind == "floordiv" else left - quotient * right
