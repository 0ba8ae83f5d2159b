"""A reduction's rule: `(a, b), (c, d) -> (a * c, b * c + d) from (1, 0)`.

It names two states, gives the state that they combine to, and then the identity. The formulas are written as Python,
but are never executed. They may use operators, numbers, and the elementwise functions by name, as in
`select(a < c, b, d)` and `cast(b, f32)`. The text is read once, when an op gets it; passes see trees of `Applied`.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from xdsl.utils.exceptions import VerifyException

from toroid.dialects.core.dtypes import DType, Number

MAX_LENGTH = 400

_FORM = re.compile(r"(.*)->(.*)\bfrom\b(.*)")
_SPECIAL = {"inf": math.inf, "nan": math.nan}
_OPERATORS: Mapping[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "shr",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
}
_MIRRORED: Mapping[type[ast.AST], str] = {ast.Gt: "lt", ast.GtE: "le"}


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


@dataclass(frozen=True)
class Part:
    """A value of one of the two states. Those of the first state are counted first."""

    position: int


@dataclass(frozen=True)
class Applied:
    """An elementwise function of other formulas."""

    function: str
    operands: tuple[Formula, ...]
    dtype: DType | None = None
    """What a cast gives."""


Formula = Part | Applied | Number


class Rule(str):
    """It equals its own text, so it goes wherever the name of a reduction does."""

    formulas: tuple[Formula, ...]
    identity: tuple[Number, ...]

    def __new__(cls, text: str) -> Self:
        if len(text) > MAX_LENGTH:
            raise VerifyException(f"a rule may have at most {MAX_LENGTH} characters")
        if (parts := _FORM.fullmatch(text)) is None:
            raise VerifyException("expected a rule of the form (a, b), (c, d) -> (a + c, b * d) from (0, 1)")
        try:
            states, formulas, identity = (_items(ast.parse(part.strip(), mode="eval").body) for part in parts.groups())
        except (SyntaxError, ValueError) as error:
            raise VerifyException(f"can't read the rule: {error}") from None
        names = [getattr(name, "id", "") for state in states for name in _items(state)]
        sizes = {len(formulas), len(identity), *(len(_items(state)) for state in states)}
        if len(states) != 2 or len(sizes) > 1 or not formulas or len(set(names) - {""}) < len(names):
            raise VerifyException("a rule names two states, with a formula and an identity for each of their parts")
        rule = super().__new__(cls, text)
        rule.formulas = tuple(_formula(node, names) for node in formulas)
        rule.identity = tuple(map(_number, identity))
        return rule


def name_or_rule(kind: str) -> str:
    return kind if isinstance(kind, Rule) or kind.isidentifier() else Rule(kind)


def _number(node: ast.expr) -> Number:
    if isinstance(value := _formula(node, ()), Part | Applied):
        raise VerifyException(f"an identity must be a number, not {ast.unparse(node)}")
    return value


def _formula(node: ast.expr, names: Sequence[str]) -> Formula:
    match node:
        case ast.Constant(int(number) | float(number)) if abs(number) < 1e308:
            return number
        case ast.Name(name) if name in names or name in _SPECIAL:
            return Part(names.index(name)) if name in names else _SPECIAL[name]
        case ast.UnaryOp(ast.USub(), operand):
            value = _formula(operand, names)
            return Applied("neg", (value,)) if isinstance(value, Part | Applied) else -value
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]) if type(kind) in _OPERATORS:
            return Applied(_OPERATORS[type(kind)], (_formula(left, names), _formula(right, names)))
        case ast.Compare(left, [kind], [right]) if type(kind) in _MIRRORED:
            return Applied(_MIRRORED[type(kind)], (_formula(right, names), _formula(left, names)))
        case ast.Call(ast.Name("cast"), [operand, ast.Name(dtype)], []) if dtype in list(DType):
            return Applied("cast", (_formula(operand, names),), DType(dtype))
        case ast.Call(ast.Name(name), operands, []) if not name.endswith("cast"):
            return Applied(name, tuple(_formula(operand, names) for operand in operands))
    raise VerifyException(f"can't use {ast.unparse(node)} in a rule")
