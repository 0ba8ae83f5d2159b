"""Pieces of text syntax that the dialects share: expressions, conditions, operands and blocks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TypeVar

from xdsl.ir import Region, SSAValue
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from toroid.dialects.core.dtypes import DType
from toroid.dialects.index import Expr, maximum, minimum

T = TypeVar("T")

MAX_TERMS = 256
"""The most terms that an expression in IR text may expand to."""
MAX_FACTORS = 64
MAX_CALLS = 128
MAX_AXES = 64

_RESERVED = ("floordiv", "mod", "min", "max")
_PLAIN_NUMBERS = re.compile(r"\[([0-9]{1,18}(?:, [0-9]{1,18})*)\]")


def parse_name(parser: AttrParser) -> str:
    name = parser.parse_optional_identifier()
    if name is None or not is_name(name):
        parser.raise_error("expected the name of an axis or a size")
    return name


def is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and text not in _RESERVED


def parse_expr(parser: AttrParser) -> Expr:
    """`a + b - c`, where each part is a product."""
    total = _parse_product(parser)
    while True:
        if parser.parse_optional_punctuation("+"):
            total += _parse_product(parser)
        elif parser.parse_optional_punctuation("-"):
            total -= _parse_product(parser)
        else:
            return total
        _check_size(parser, total)


def _parse_product(parser: AttrParser) -> Expr:
    result = _parse_factor(parser)
    while True:
        if parser.parse_optional_punctuation("*"):
            result *= _parse_factor(parser)
        elif kind := parser.parse_optional_keyword_in(("floordiv", "mod")):
            start = parser.pos
            divisor = _parse_factor(parser)
            if all(coefficient <= 0 for _, coefficient in divisor.terms):
                parser.raise_error(f"the divisor of an index must be positive, not {divisor}", start)
            result = result // divisor if kind == "floordiv" else result % divisor
        else:
            return result
        _check_size(parser, result)


def _parse_factor(parser: AttrParser) -> Expr:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    if parser.parse_optional_punctuation("("):
        inner = parse_expr(parser)
        parser.parse_punctuation(")")
        return inner
    if kind := parser.parse_optional_keyword_in(("min", "max")):
        with parser.in_parens():
            left = parse_expr(parser)
            parser.parse_punctuation(",")
            return (minimum if kind == "min" else maximum)(left, parse_expr(parser))
    number = parser.parse_optional_integer(allow_boolean=False, allow_negative=False)
    return _check_size(parser, Expr.of(parse_name(parser) if number is None else number))


def _check_size(parser: AttrParser, expr: Expr) -> Expr:
    if len(expr.terms) > MAX_TERMS:
        parser.raise_error(f"an expression may have at most {MAX_TERMS} terms")
    if max((len(monomial) for monomial, _ in expr.terms), default=0) > MAX_FACTORS:
        parser.raise_error(f"a term may have at most {MAX_FACTORS} factors")
    if sum(1 for _ in islice(expr.calls(), MAX_CALLS + 1)) > MAX_CALLS:
        parser.raise_error(f"an expression may expand to at most {MAX_CALLS} uses of floordiv, mod, min and max")
    if any(abs(coefficient) >> 63 for _, coefficient in expr.terms):
        parser.raise_error("an index or a size must fit in 64 bits")
    return expr


def parse_condition(parser: AttrParser) -> Expr:
    """A comparison, as the expression that is at least zero where it holds."""
    left = parse_expr(parser)
    less = parser.parse_optional_punctuation("<")
    if not less and not parser.parse_optional_punctuation(">"):
        parser.raise_error("expected one of <, <=, > and >=")
    strict = not parser.parse_optional_punctuation("=")
    right = parse_expr(parser)
    return (right - left if less else left - right) - int(strict)


def format_condition(condition: Expr) -> str:
    added = Expr.from_terms(term for term in condition.terms if term[0] and term[1] > 0)
    taken = added + condition.offset - condition
    if taken == 0:
        return f"{added} >= {-condition.offset}"
    return f"{taken} < {added + condition.offset + 1}"


def parse_dtype(parser: AttrParser) -> DType:
    start = parser.pos
    name = parser.parse_optional_identifier()
    if name not in DType._value2member_map_:
        parser.raise_error(f"expected an element type, one of {', '.join(DType)}", start)
    return DType(str(name))


def parse_bracketed(parser: AttrParser, parse_item: Callable[[], T]) -> tuple[T, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parse_item))


def parse_exprs(parser: AttrParser) -> tuple[Expr, ...]:
    """In square brackets. Plain numbers are read in one step, since they are most of the tokens of a program."""
    if plain := _PLAIN_NUMBERS.match(parser.lexer.input.content, parser.pos):
        parser._resume_from(plain.end())
        return tuple([Expr.of(int(number)) for number in plain[1].split(",")])
    return parse_bracketed(parser, lambda: parse_expr(parser))


def parse_parenthesised(parser: AttrParser, parse_item: Callable[[], T]) -> tuple[T, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_item))


def joined(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def parse_value(parser: Parser) -> SSAValue:
    """An operand. It is defined before it is used, so it needs no type beside it."""
    operand = parser.parse_unresolved_operand("expected an operand")
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is not defined here", operand.span)
    return values[operand.index]


def parse_values(parser: Parser) -> list[SSAValue]:
    """Operands with commas between them, perhaps none."""
    start = parser.pos
    if parser.parse_optional_unresolved_operand() is None:
        return []
    parser._resume_from(start)
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_value(parser))


def write(printer: Printer, *parts: str | SSAValue | Sequence[SSAValue] | Region) -> None:
    """Print text, operands and blocks in turn."""
    for part in parts:
        if isinstance(part, str):
            printer.print_string(part)
        elif isinstance(part, SSAValue):
            printer.print_ssa_value(part)
        elif isinstance(part, Region):
            printer.print_region(part, print_entry_block_args=False, print_empty_block=False)
        else:
            printer.print_list(part, printer.print_ssa_value)
