"""Apply a reduction's rule to terms, and work out the types that it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.utils.exceptions import VerifyException

from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.core.rules import Applied, Formula, Part, Rule
from toroid.dialects.elem.functions import FUNCTIONS
from toroid.dialects.elem.term import Term


def combined_by(rule: Rule, first: Sequence[Term], second: Sequence[Term]) -> list[Term]:
    parts = (*first, *second)
    return [like.like(_value(formula, parts)) for formula, like in zip(rule.formulas, first, strict=True)]


def _value(formula: Formula, parts: Sequence[Term]) -> Term | Number:
    if not isinstance(formula, Applied):
        return parts[formula.position] if isinstance(formula, Part) else formula
    function, values = formula.function, [_value(operand, parts) for operand in formula.operands]
    if function not in FUNCTIONS:
        raise VerifyException(f"can't use {function} in a rule")
    typed = values[1:] if function == "select" else values
    model = next((value for value in typed if isinstance(value, Term)), None)
    if len(values) != FUNCTIONS[function].arity or model is None:
        raise VerifyException(f"{function} takes {FUNCTIONS[function].arity} operands, which can't all be numbers")
    if formula.dtype is not None:
        return model.cast(formula.dtype)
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
