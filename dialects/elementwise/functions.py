"""The table of elementwise functions. A new function is one more row.

All operands have one type, but for the condition of `select`. Integers wrap. An f16 or bf16 function is
computed in f32 and rounded. Every function is total: an integer divided by zero gives zero here, and the
lowering of a graph adds the check that raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from toroid.dialects.dtypes import DType
from toroid.dialects.elementwise import expansions
from toroid.dialects.elementwise.term import Term


@dataclass(frozen=True)
class Function:
    name: str
    arity: int
    kinds: str
    """The `DType.kind`s of operand that it takes."""
    reference: Callable[..., Any]
    """Its value on NumPy arrays."""
    llvm: Mapping[str, str] = field(default_factory=dict)
    """For each group of kinds, an instruction, or an intrinsic if it starts with `@`."""
    triton: str | None = None
    expansion: Callable[..., Term] | None = None
    """Used where a target has no spelling."""
    expansion_fails: Callable[..., Term] | None = None
    """For floats, marks the rare lanes where the expansion is wrong and the spelling must be used after all."""
    cost: int = 1
    """Roughly, in vector instructions."""
    compares: bool = False
    divides: bool = False
    calls_library: bool = False
    """Whether LLVM's spelling for floats is a call of the C library for each lane."""

    def result_dtype(self, operands: Sequence[DType]) -> DType:
        return DType.BOOL if self.compares else operands[-1]

    def llvm_spelling(self, dtype: DType) -> str | None:
        return next((text for kinds, text in self.llvm.items() if dtype.kind in kinds), None)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _modulo(a: Any, b: Any) -> Any:
    """A zero result has the sign of `a`, as in PyTorch, where NumPy gives it the sign of `b`."""
    return np.where(np.fmod(a, b) == 0, np.fmod(a, b), np.remainder(a, b))


def _fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    return a.astype(wide) * b + c


def _precisely(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*(x.astype(np.float64) for x in operands))


def _comparison(name: str, reference: Callable[..., Any], symbol: str) -> Function:
    ordered = name in ("lt", "le")
    llvm = {
        "f": "fcmp une" if name == "ne" else f"fcmp o{name}",
        "i": f"icmp {'s' * ordered}{name}",
        "ub": f"icmp {'u' * ordered}{name}",
    }
    return Function(name, 2, "fiub", reference, llvm, f"{{0}} {symbol} {{1}}", compares=True)


def _transcendental(name: str, reference: Callable[..., Any], cost: int, triton: str | None = None) -> Function:
    expansion = getattr(expansions, name)
    return Function(name, 1, "f", _precisely(reference), {}, triton, expansion, cost=cost)


def _trigonometric(name: str, reference: Callable[..., Any]) -> Function:
    row = _transcendental(name, reference, 24, f"tl.{name}({{0}})")
    return replace(row, llvm={"f": f"@llvm.{name}"}, expansion_fails=expansions.too_many_turns, calls_library=True)


_TABLE = (
    Function("add", 2, "fiub", np.add, {"f": "fadd", "iu": "add", "b": "or"}, "{0} + {1}"),
    Function("sub", 2, "fiu", np.subtract, {"f": "fsub", "iu": "sub"}, "{0} - {1}"),
    Function("mul", 2, "fiub", np.multiply, {"f": "fmul", "iu": "mul", "b": "and"}, "{0} * {1}"),
    Function("fma", 3, "f", _fused_multiply_add, {"f": "@llvm.fma"}, "tl.fma({0}, {1}, {2})"),
    Function("neg", 1, "fiu", np.negative, {"f": "fneg"}, "-{0}", lambda x: 0 - x),
    Function("abs", 1, "fiu", np.abs, {"f": "@llvm.fabs"}, "tl.abs({0})", lambda x: (x < 0).select(-x, x)),
    Function("copysign", 2, "f", np.copysign, {"f": "@llvm.copysign"}),
    # Integer div and rem round towards zero; floordiv and mod round down.
    Function("div", 2, "fiu", _divide, {"f": "fdiv", "i": "sdiv", "u": "udiv"}, "{0} / {1}", cost=8, divides=True),
    Function(
        "rem",
        2,
        "fiu",
        np.fmod,
        {"f": "frem", "i": "srem", "u": "urem"},
        expansion=expansions.remainder,
        expansion_fails=expansions.huge_quotient,
        cost=20,
        divides=True,
        calls_library=True,
    ),
    Function("floordiv", 2, "fiu", np.floor_divide, expansion=expansions.floored_quotient, cost=40, divides=True),
    Function("mod", 2, "fiu", _modulo, expansion=expansions.floored_remainder, cost=25, divides=True),
    # NaN in either operand comes out.
    Function("max", 2, "fiub", lambda a, b: np.where((a < b) | (b != b), b, a), expansion=expansions.maximum),
    Function("min", 2, "fiub", lambda a, b: np.where((b < a) | (b != b), b, a), expansion=expansions.minimum),
    Function("and", 2, "iub", np.bitwise_and, {"iub": "and"}, "{0} & {1}"),
    Function("or", 2, "iub", np.bitwise_or, {"iub": "or"}, "{0} | {1}"),
    Function("xor", 2, "iub", np.bitwise_xor, {"iub": "xor"}, "{0} ^ {1}"),
    # A count that is negative or too large shifts every bit out.
    Function("shl", 2, "iu", np.left_shift, {"iu": "shl"}),
    Function("shr", 2, "iu", np.right_shift, {"i": "ashr", "u": "lshr"}),
    _comparison("eq", np.equal, "=="),
    _comparison("ne", np.not_equal, "!="),
    _comparison("lt", np.less, "<"),
    _comparison("le", np.less_equal, "<="),
    Function("select", 3, "fiub", np.where, {"fiub": "select"}, "tl.where({0}, {1}, {2})"),
    Function("floor", 1, "f", np.floor, {"f": "@llvm.floor"}, "tl.floor({0})"),
    Function("ceil", 1, "f", np.ceil, {"f": "@llvm.ceil"}, "tl.ceil({0})"),
    Function("trunc", 1, "f", np.trunc, {"f": "@llvm.trunc"}),
    Function("round", 1, "f", np.rint, {"f": "@llvm.roundeven"}),
    Function("sqrt", 1, "f", np.sqrt, {"f": "@llvm.sqrt"}, "tl.sqrt({0})", cost=12),
    Function("pow", 2, "f", _precisely(np.power), {"f": "@llvm.pow"}, cost=200, calls_library=True),
    _transcendental("exp", np.exp, 20, "tl.exp({0})"),
    _transcendental("expm1", np.expm1, 30),
    _transcendental("log", np.log, 30, "tl.log({0})"),
    _transcendental("log1p", np.log1p, 45),
    _transcendental("tanh", np.tanh, 26),
    _transcendental("erf", np.vectorize(math.erf, otypes=[float]), 36, "tl.erf({0})"),
    _trigonometric("sin", np.sin),
    _trigonometric("cos", np.cos),
    # These two take their result type from the op, so each backend spells them itself.
    Function("cast", 1, "fiub", lambda x: x),
    Function("bitcast", 1, "fiu", lambda x: x, cost=0),
)

FUNCTIONS: Mapping[str, Function] = {function.name: function for function in _TABLE}


def evaluate(name: str, operands: Sequence[Any], dtype: DType) -> Any:
    """The reference value of a function on NumPy arrays, as an array of `dtype`."""
    arrays = [np.asarray(operand) for operand in operands]
    if name == "bitcast":
        return arrays[0].view(dtype.numpy)
    narrow = (DType.F16.numpy, DType.BF16.numpy)
    arrays = [array.astype(np.float32) if array.dtype in narrow else array for array in arrays]
    with np.errstate(all="ignore"):
        result = np.asarray(FUNCTIONS[name].reference(*arrays))
        if result.dtype.kind == "f" and dtype.kind in "iu" and dtype is not DType.U64:
            result = result.astype(np.int64)  # then wrap, as PyTorch does
        return result.astype(dtype.widened.numpy, copy=False).astype(dtype.numpy, copy=False)
