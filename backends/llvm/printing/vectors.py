"""Elementwise functions and shuffles on LLVM vectors.

A value here is a `Term` that holds a `Register`: a vector, or a scalar if its width is one. In registers a
bool is an `i1`, and a narrow float is a `float` that has been rounded to that type.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from toroid.backends.llvm.printing.function import Function, Typed
from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.elem import float8, functions
from toroid.dialects.elem.term import Term

_NEVER_ROUNDS = ("select", "max", "min", "neg", "abs", "copysign", "floor", "ceil", "trunc", "round")
_SIGNED = {1: DType.I8, 2: DType.I16, 4: DType.I32, 8: DType.I64}


class Register(NamedTuple):
    text: str
    width: int


def element_type(dtype: DType) -> str:
    if dtype.is_float:
        return "double" if dtype is DType.F64 else "float"
    return "i1" if dtype is DType.BOOL else f"i{8 * dtype.size}"


def vector_of(element: str, width: int) -> str:
    return element if width == 1 else f"<{width} x {element}>"


def type_of(term: Term) -> str:
    return vector_of(element_type(term.dtype), width_of(term))


def width_of(term: Term) -> int:
    return int(term.value.width)


def text_of(term: Term) -> str:
    return str(term.value.text)


def typed(term: Term) -> Typed:
    return type_of(term), text_of(term)


def operand(term: Term) -> str:
    return f"{type_of(term)} {text_of(term)}"


def mangled(dtype: DType, width: int) -> str:
    """The suffix that names an overload of an intrinsic."""
    element = {"float": "f32", "double": "f64"}.get(element_type(dtype), element_type(dtype))
    return element if width == 1 else f"v{width}{element}"


def _literal(value: Number, dtype: DType) -> str:
    if dtype.is_float:
        return "0x" + struct.pack(">d", value).hex()
    return str(int(value) if dtype is DType.BOOL else _SIGNED[dtype.size].convert(value))


class Vectors:
    """The `Emitter` for LLVM."""

    def __init__(self, function: Function, *, avx512: bool = False) -> None:
        self.function, self.avx512 = function, avx512

    def term(self, text: str, dtype: DType, width: int = 1) -> Term:
        return Term(self, Register(text, width), dtype)

    def emit(self, instruction: str, dtype: DType, width: int) -> Term:
        return self.term(self.function.value(instruction), dtype, width)

    def number(self, value: Number, dtype: DType, width: int = 1) -> Term:
        text = _literal(value, dtype)
        return self.term(text if width == 1 else f"splat ({element_type(dtype)} {text})", dtype, width)

    def numbers(self, values: Sequence[Number], dtype: DType) -> Term:
        if len(values) == 1:
            return self.number(values[0], dtype)
        element = element_type(dtype)
        return self.term(f"<{', '.join(f'{element} {_literal(v, dtype)}' for v in values)}>", dtype, len(values))

    def constant(self, value: Number, like: Term) -> Term:
        return self.number(value, like.dtype, width_of(like))

    def splat(self, term: Term, width: int) -> Term:
        if width_of(term) == width:
            return term
        vector = vector_of(element_type(term.dtype), width)
        first = self.function.value(f"insertelement {vector} poison, {operand(term)}, i64 0")
        return self.emit(
            f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer", term.dtype, width
        )

    def shuffle(self, left: Term, right: Term | None, lanes: Sequence[int]) -> Term:
        """Pick lanes from `left` followed by `right`."""
        if len(lanes) == 1:
            source = left if right is None or lanes[0] < width_of(left) else right
            if width_of(source) == 1:
                return source
            return self.emit(f"extractelement {operand(source)}, i64 {lanes[0] % width_of(left)}", left.dtype, 1)
        second = f"{type_of(left)} poison" if right is None else operand(right)
        order = operand(self.numbers(lanes, DType.I32))
        return self.emit(f"shufflevector {operand(left)}, {second}, {order}", left.dtype, len(lanes))

    def any(self, mask: Term) -> str:
        if width_of(mask) == 1:
            return text_of(mask)
        return self.function.call("i1", f"@llvm.vector.reduce.or.{mangled(DType.BOOL, width_of(mask))}", [typed(mask)])

    def apply(self, function: str, operands: Sequence[Term], dtype: DType | None = None) -> Term:
        width = max(map(width_of, operands))
        operands = [self.splat(each, width) for each in operands]
        if dtype is not None and function in ("cast", "bitcast"):
            return (self._cast if function == "cast" else self._bitcast)(operands[0], dtype)
        own = operands[-1].dtype
        if own.widened is own:
            return self._spelled(functions.FUNCTIONS[function], operands)
        result = self.apply(function, [each.cast(each.dtype.widened) for each in operands])
        if result.dtype is DType.BOOL:
            return result
        return Term(self, result.value, own) if function in _NEVER_ROUNDS else result.cast(own)

    def scaled(self, x: Term, exponent: Term) -> Term | None:
        def scale(x: Term, exponent: Term) -> Term:
            name = f"@llvm.x86.avx512.mask.scalef.{'ps' if x.dtype is DType.F32 else 'pd'}.512"
            all_lanes, usual_rounding = (f"i{width_of(x)}", "-1"), ("i32", "4")
            arguments = [typed(x), typed(exponent), typed(x), all_lanes, usual_rounding]
            return self.term(self.function.call(type_of(x), name, arguments), x.dtype, width_of(x))

        return self._in_avx512(scale, x, exponent)

    def looked_up(self, table: Term, index: Term) -> Term | None:
        """One of sixteen floats, by the low four bits of an index of 32."""

        def permute(index: Term) -> Term:
            name = "@llvm.x86.avx512.permvar.sf.512"
            return self.term(self.function.call(type_of(table), name, [typed(table), typed(index)]), table.dtype, 16)

        return self._in_avx512(permute, index)

    def _in_avx512(self, instruction: Callable[..., Term], *operands: Term) -> Term | None:
        """A register at a time. None if the processor lacks them, or the operands can't be halved into them."""
        lanes, width = 64 // operands[0].dtype.size, width_of(operands[0])
        if not self.avx512 or width % lanes or (width // lanes).bit_count() != 1:
            return None
        if width == lanes:
            return instruction(*operands)
        halves = [range(start, start + width // 2) for start in (0, width // 2)]
        low, high = (self._in_avx512(instruction, *(self.shuffle(x, None, at) for x in operands)) for at in halves)
        return None if low is None else self.shuffle(low, high, range(width))

    def loop(self, state: Sequence[Term], running: Term, step: Callable[..., Any]) -> Sequence[Term]:
        carried = [*state, running]

        def terms(texts: Sequence[str]) -> list[Term]:
            return [self.term(text, x.dtype, width_of(x)) for text, x in zip(texts, carried, strict=True)]

        def body(texts: list[str]) -> list[str]:
            following, still = step(terms(texts)[:-1], terms(texts)[-1])
            return [text_of(term) for term in (*following, still)]

        return terms(self.function.repeat(list(map(typed, carried)), lambda texts: self.any(terms(texts)[-1]), body))[
            :-1
        ]

    def _spelled(self, function: functions.Function, operands: Sequence[Term]) -> Term:
        x = operands[-1]
        spelling = function.llvm_spelling(x.dtype)
        if spelling is None:
            assert function.expansion is not None, function.name
            return function.expansion(*operands)
        if function.calls_library and x.dtype.is_float:
            return self._through_library(function, spelling, operands)
        if function.divides and not x.dtype.is_float:
            return self._divide(spelling, *operands)
        if function.name in ("shl", "shr"):
            return self._shift(spelling, *operands)
        return self._instruction(spelling, operands, function.result_dtype([x.dtype]))

    def _through_library(self, function: functions.Function, spelling: str, operands: Sequence[Term]) -> Term:
        x = operands[-1]
        if function.expansion is None or function.expansion_fails is None:
            return self._lane_by_lane(spelling, operands)
        quick, fails = function.expansion(*operands), function.expansion_fails(*operands)
        (text,) = self.function.branch(
            self.any(fails),
            [type_of(x)],
            lambda: [text_of(fails.select(self._lane_by_lane(spelling, operands), quick))],
            lambda: [text_of(quick)],
            unlikely=True,
        )
        return self.term(text, x.dtype, width_of(x))

    def _lane_by_lane(self, spelling: str, operands: Sequence[Term]) -> Term:
        """A loop, because LLVM would write out every call and take seconds to allocate their registers."""
        x = operands[-1]
        if width_of(x) == 1:
            return self._instruction(spelling, operands, x.dtype)

        def body(lane: str, state: list[str]) -> list[str]:
            scalars = [self.emit(f"extractelement {operand(each)}, i64 {lane}", x.dtype, 1) for each in operands]
            result = operand(self._instruction(spelling, scalars, x.dtype))
            return [self.function.value(f"insertelement {type_of(x)} {state[0]}, {result}, i64 {lane}")]

        (text,) = self.function.loop("0", str(width_of(x)), [typed(x)], body)
        return self.term(text, x.dtype, width_of(x))

    def _instruction(self, spelling: str, operands: Sequence[Term], dtype: DType) -> Term:
        x = operands[-1]
        if spelling.startswith("@"):
            name = f"{spelling}.{mangled(x.dtype, width_of(x))}"
            return self.term(
                self.function.call(type_of(x), name, [typed(each) for each in operands]), dtype, width_of(x)
            )
        listed = ", ".join(map(operand if spelling == "select" else text_of, operands))
        return self.emit(f"{spelling} {'' if spelling == 'select' else type_of(x) + ' '}{listed}", dtype, width_of(x))

    def _divide(self, spelling: str, a: Term, b: Term) -> Term:
        """The hardware traps on a zero divisor, and on the most negative number over -1."""
        zero = b.apply("eq", 0)
        negates = b.apply("eq", -1) if b.dtype.kind == "i" else zero
        result = self._instruction(spelling, [a, (zero | negates).select(1, b)], a.dtype)
        return zero.select(0, negates.select(-a, result)) if spelling.endswith("div") else result

    def _shift(self, spelling: str, a: Term, count: Term) -> Term:
        """LLVM gives poison for a count outside the width."""
        last = 8 * a.dtype.size - 1
        inside = self._instruction("icmp ule", [count, count.like(last)], DType.BOOL)
        shifted = self._instruction(spelling, [a, inside.select(count, last)], a.dtype)
        return shifted if spelling == "ashr" else inside.select(shifted, 0)

    def convert(self, how: str, term: Term, dtype: DType) -> Term:
        return self.emit(
            f"{how} {operand(term)} to {vector_of(element_type(dtype), width_of(term))}", dtype, width_of(term)
        )

    def _cast(self, x: Term, dtype: DType) -> Term:
        source = x.dtype
        if source is dtype:
            return x
        if source.widened is not source:
            return Term(self, x.value, source.widened).cast(dtype)
        if dtype.widened is not dtype:
            return self.from_bits(self._narrowed(x.cast(DType.F32), dtype), dtype)
        if dtype is DType.BOOL:
            return x.apply("ne", 0)
        if source.is_float and dtype.is_float:
            return self.convert("fpext" if dtype.size > source.size else "fptrunc", x, dtype)
        if dtype.is_float:
            return self.convert("sitofp" if source.kind == "i" else "uitofp", x, dtype)
        if source.is_float:
            # As in PyTorch, a narrow integer wraps. Out of range the value is unspecified, but it is a value.
            wide = dtype if dtype in (DType.I32, DType.U64) else DType.I32 if dtype.size < 4 else DType.I64
            whole = self.convert("fptoui" if wide is DType.U64 else "fptosi", x, wide)
            return self.emit(f"freeze {operand(whole)}", wide, width_of(x)).cast(dtype)
        if source is DType.BOOL or dtype.size > source.size:
            return self.convert("sext" if source.kind == "i" else "zext", x, dtype)
        return self.convert("trunc", x, dtype) if dtype.size < source.size else Term(self, x.value, dtype)

    def _narrowed(self, x: Term, dtype: DType) -> Term:
        """The bits of the narrow float nearest to an f32."""
        width = width_of(x)
        if dtype.size == 1:
            return float8.encode(x, dtype)
        if dtype is DType.F16:
            half = self.function.value(f"fptrunc {operand(x)} to {vector_of('half', width)}")
            return self.emit(
                f"bitcast {vector_of('half', width)} {half} to {vector_of('i16', width)}", DType.U16, width
            )
        bits = x.bitcast(DType.U32)
        return (x.is_nan().select(0x7FC00000, bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).cast(DType.U16)

    def _bitcast(self, x: Term, dtype: DType) -> Term:
        if x.dtype.size <= 2:
            return self.from_bits(self.to_bits(x), dtype)
        return self.convert("bitcast", x, dtype)

    def to_bits(self, x: Term) -> Term:
        """A value as memory holds it."""
        if x.dtype is DType.BF16:
            return (x.cast(DType.F32).bitcast(DType.U32) >> 16).cast(DType.U16)
        if x.dtype.widened is not x.dtype:
            return self._narrowed(x.cast(DType.F32), x.dtype)
        return x.cast(stored_dtype(x.dtype))

    def from_bits(self, bits: Term, dtype: DType) -> Term:
        width = width_of(bits)
        if dtype.is_float and dtype.size == 1:
            return Term(self, float8.decode(bits, dtype).value, dtype)
        if dtype is DType.BF16:
            return Term(self, (bits.cast(DType.U32) << 16).bitcast(DType.F32).value, dtype)
        if dtype is DType.F16 and width == 1:
            # Through an integer register. LLVM would insert it into a vector that is in use, and chain iterations.
            word = operand(bits.cast(DType.U32))
            bits = self.emit(f'call i32 asm "", "=r,0"({word}) nounwind memory(none)', DType.U32, 1).cast(DType.U16)
        if dtype is DType.F16:
            half = self.function.value(f"bitcast {operand(bits)} to {vector_of('half', width)}")
            return self.emit(f"fpext {vector_of('half', width)} {half} to {vector_of('float', width)}", dtype, width)
        return bits.cast(dtype)


def stored_dtype(dtype: DType) -> DType:
    if dtype is DType.BOOL or dtype.widened is not dtype:
        return DType.U8 if dtype.size == 1 else DType.U16
    return dtype
