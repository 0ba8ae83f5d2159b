"""A reduction's rule as text: `(a, b), (c, d) -> (a * c, b * c + d) from (1, 0)`.

It names two states, gives the state that they combine to, and then the identity. The formulas read as Python,
but are only ever parsed, never executed. They may use operators, numbers, and the elementwise functions by
name, as in `select(a < c, b, d)` and `cast(b, f32)`.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.utils.exceptions import VerifyException

from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.elem.functions import FUNCTIONS
from toroid.dialects.elem.term import Term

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


class Combiner:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise VerifyException(f"a rule may have at most {MAX_LENGTH} characters")
        if (parts := _FORM.fullmatch(text)) is None:
            raise VerifyException("expected a rule of the form (a, b), (c, d) -> (a + c, b * d) from (0, 1)")
        try:
            states, formulas, identity = (_items(ast.parse(part.strip(), mode="eval").body) for part in parts.groups())
        except (SyntaxError, ValueError) as error:
            raise VerifyException(f"can't read the rule: {error}") from None
        self._names = [getattr(name, "id", "") for state in states for name in _items(state)]
        self._formulas = formulas
        self.identity: list[Number] = [_value(node, {}) for node in identity]
        sizes = {len(formulas), len(identity), *(len(_items(state)) for state in states)}
        if len(states) != 2 or len(sizes) > 1 or not formulas or len(set(self._names) - {""}) < len(self._names):
            raise VerifyException("a rule names two states, with a formula and an identity for each of their parts")

    def __call__(self, first: Sequence[Term], second: Sequence[Term]) -> list[Term]:
        names = dict(zip(self._names, (*first, *second), strict=True))
        return [like.like(_value(node, names)) for node, like in zip(self._formulas, first, strict=True)]


def _value(node: ast.expr, names: Mapping[str, Term]) -> Any:
    """A term or a number."""
    match node:
        case ast.Constant(int(number) | float(number)) if abs(number) < 1e308:
            return number
        case ast.Name(name) if name in names or name in _SPECIAL:
            return names[name] if name in names else _SPECIAL[name]
        case ast.UnaryOp(ast.USub(), operand):
            return operator.neg(_value(operand, names))
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]) if type(kind) in _OPERATORS:
            return _applied(_OPERATORS[type(kind)], [left, right], names)
        case ast.Compare(left, [kind], [right]) if type(kind) in _MIRRORED:
            return _applied(_MIRRORED[type(kind)], [right, left], names)
        case ast.Call(ast.Name("cast"), [operand, ast.Name(dtype)], []) if dtype in list(DType):
            if isinstance(term := _value(operand, names), Term):
                return term.cast(DType(dtype))
        case ast.Call(ast.Name(name), operands, []) if name in FUNCTIONS and not name.endswith("cast"):
            return _applied(name, operands, names)
    raise VerifyException(f"can't use {ast.unparse(node)} in a rule")


def _applied(function: str, nodes: Sequence[ast.expr], names: Mapping[str, Term]) -> Term:
    values = [_value(node, names) for node in nodes]
    selects = function == "select"
    model = next((value for value in values[selects:] if isinstance(value, Term)), None)
    if len(values) != FUNCTIONS[function].arity or model is None:
        raise VerifyException(f"{function} takes {FUNCTIONS[function].arity} operands, which can't all be numbers")
    if not model.dtype.is_float and any(isinstance(value, float) for value in values):
        raise VerifyException(f"{function} of {model.dtype} can't take a float")
    return model.emitter.apply(function, [model.like(value) for value in values])


class _Types:
    """An `Emitter` that computes nothing but types."""

    def apply(self, function: str, operands: Sequence[Term], dtype: DType | None = None) -> Term:
        row, found = FUNCTIONS[function], [operand.dtype for operand in operands]
        expected = [DType.BOOL if function == "select" and at == 0 else found[-1] for at in range(row.arity)]
        if found != expected or found[-1].kind not in row.kinds:
            raise VerifyException(f"the rule applies {function} to {', '.join(found)}")
        return Term(self, None, dtype or row.result_dtype(found))

    def constant(self, value: Number, like: Term) -> Term:
        return like


def dtypes_after(
    combine: Callable[[Sequence[Term], Sequence[Term]], Sequence[Term]], dtypes: Sequence[DType]
) -> tuple[DType, ...]:
    state = [Term(_Types(), None, dtype) for dtype in dtypes]
    try:
        return tuple(term.dtype for term in combine(state, state))
    except (OverflowError, ValueError):
        raise VerifyException("the rule uses infinity or NaN as an integer") from None
