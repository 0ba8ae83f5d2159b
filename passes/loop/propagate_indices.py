"""Follow indices through iotas and arithmetic, so that an indirect access becomes direct.

    %a = loop.nest (i < 8) ... store i
    %b = loop.nest (i < 8) ... store 7 - %a[i]        =>      %b = loop.nest (i < 8) ... store loop.value 7 - i

A comparison that ranges decide becomes a constant, which removes the wrap of a negative index, and a select on one
that they don't becomes a mask. Inlining then finishes the job. A value is followed only while it is exact in its
type, so nothing that would overflow or round is changed. That admits floats such as `(i + 0.5) / 2`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import elem, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import TensorType, dtype_of
from toroid.dialects.index import Expr, Ranges, maximum, minimum, simplify
from toroid.passes.analysis.nests import nests
from toroid.passes.analysis.value_ranges import bounds
from toroid.passes.dce import erase_unused_tensors
from toroid.passes.rewriting import erase_unused, replace, replace_results

_LARGEST_DIMENSION = 1 << 44
_LONGEST_TEXT = 160
_FINEST = 1 << 16
_EXACT_BELOW = {DType.I32: 1 << 31, DType.I64: 1 << 62, DType.F32: 1 << 24, DType.F64: 1 << 53}


@dataclass(frozen=True)
class Exact:
    """A number: an index over a power of two."""

    index: Expr
    unit: int = 1


Holds = tuple[Expr, ...]
"""A bool: true where all of these are at least zero."""


@dataclass(frozen=True)
class Fails:
    """A bool: true where any of two or more conditions fails, as outside a band."""

    conditions: Holds


Fact = Exact | Holds | Fails

_FALSE: Holds = (Expr.of(-1),)


@dataclass(frozen=True)
class PropagateIndices(ModulePass):
    """Turn arithmetic on iotas into indices and masks."""

    name = "propagate-indices"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        dimensions = {size.name for t in entry.block.arg_types if isinstance(t, TensorType) for size in t.shape}
        limits = Ranges()
        for size in entry.sizes:
            limits = limits.between(size, 0, _LARGEST_DIMENSION if size in dimensions else 1 << 63)
        formulas: dict[SSAValue, tuple[Sequence[str | None], Fact]] = {}
        for nest in nests(entry):
            _Propagator(nest, limits, formulas).run()
        erase_unused_tensors(entry.block)


class _Propagator:
    def __init__(
        self, nest: loop.NestOp, limits: Ranges, formulas: dict[SSAValue, tuple[Sequence[str | None], Fact]]
    ) -> None:
        """`formulas` has, for each tensor that is known, the axis of each dimension and the fact about an element."""
        self.nest, self.formulas = nest, formulas
        self.ranges, self.limits = Ranges().inside(nest.axes.data), limits.inside(nest.axes.data)
        self.facts: dict[SSAValue, Fact] = {}

    def run(self) -> None:
        changed = False
        for op in self.nest.block.ops:
            if isinstance(op, loop.StoreOp):
                self._record(op)
            elif len(op.results) == 1 and (fact := self._fact(op)) is not None:
                self.facts[op.results[0]] = fact
                changed |= self._materialise(op, fact)
            elif isinstance(op, elem.ApplyOp) and op.FUNCTION.name == "select":
                changed |= self._select(op)
        if changed:
            for op in self.nest.block.ops:
                divisor = self.facts.get(op.divisor) if isinstance(op, loop.CheckDivisorOp) else None
                if isinstance(divisor, Exact) and self.ranges.proves(divisor.index - 1):
                    replace_results(op, ())
            erase_unused(self.nest.block)

    def _record(self, store: loop.StoreOp) -> None:
        names, axes = [i.name for i in store.index.data], set(self.nest.defines_inside())
        plain = all(i == 0 or i.name in axes for i in store.index.data) and axes <= set(names)
        if plain and store.value in self.facts and store.destination in self.nest.block.args:
            result = self.nest.results[self.nest.block.args.index(store.destination)]
            self.formulas[result] = names, self.facts[store.value]

    def _fact(self, op: Operation) -> Fact | None:
        fact = self._derived(op)
        if isinstance(fact, Fails):
            conditions = self._needed(fact.conditions)
            return None if conditions is None else _negated(conditions)
        if isinstance(fact, Exact):
            whole = fact.index.divided_exactly(Expr.of(fact.unit))
            fact = (
                Exact(simplify(fact.index, self.ranges), fact.unit)
                if whole is None
                else Exact(simplify(whole, self.ranges))
            )
            return fact if self._is_exact(fact, dtype_of(op.results[0])) else None
        return None if fact is None else self._needed(fact)

    def _needed(self, holds: Holds) -> Holds | None:
        """Without the conditions that ranges decide."""
        if len(holds) > 4 or not all(self._is_exact(Exact(each), DType.I64) for each in holds):
            return None
        conditions = tuple(simplify(each, self.ranges) for each in holds if not self.ranges.proves(each))
        return _FALSE if any(map(self.ranges.refutes, conditions)) else conditions

    def _is_exact(self, number: Exact, dtype: DType) -> bool:
        index, limit = number.index, _EXACT_BELOW.get(dtype, 0)
        if number.unit > _FINEST or not index.names <= self.limits.bounds.keys() or len(str(index)) > _LONGEST_TEXT:
            return False
        parts = (side for call in index.calls() for side in (call.left, call.right))
        small = all(max(map(abs, self.limits.interval(part))) < 1 << 62 for part in parts)
        return small and max(map(abs, self.limits.interval(index))) < limit

    def _derived(self, op: Operation) -> Fact | None:
        if isinstance(op, loop.ValueOp):
            return Exact(op.index.data)
        if isinstance(op, elem.ConstantOp):
            if dtype_of(op.result) is DType.BOOL:
                return () if op.value else _FALSE
            finite = abs(op.value) < 1 << 62
            return Exact(Expr.of((ratio := op.value.as_integer_ratio())[0]), ratio[1]) if finite else None
        if isinstance(op, loop.LoadOp) and op.source in self.formulas:
            axes, fact = self.formulas[op.source]
            names = {axis: i for axis, i in zip(axes, op.index.data, strict=True) if axis is not None}
            if isinstance(fact, Exact):
                return Exact(fact.index.substitute(names), fact.unit)
            if isinstance(fact, Fails):
                return Fails(tuple(each.substitute(names) for each in fact.conditions))
            return tuple(each.substitute(names) for each in fact)
        if not isinstance(op, elem.ApplyOp):
            return None
        name, facts = op.FUNCTION.name, [self.facts.get(operand) for operand in op.operands]
        numbers = [fact for fact in facts if isinstance(fact, Exact)]
        if len(numbers) == len(facts):
            return self._arithmetic(name, numbers, dtype_of(op.result))
        if name in ("lt", "le") and dtype_of(op.operands[0]).kind == "i":
            return _decided(op)
        return _logic(name, facts) if dtype_of(op.result) is DType.BOOL else None

    def _arithmetic(self, name: str, numbers: Sequence[Exact], dtype: DType) -> Fact | None:
        unit = max(number.unit for number in numbers)
        a, b = (number.index * (unit // number.unit) for number in (numbers[0], numbers[-1]))
        if name in _COMPARISONS:
            return _COMPARISONS[name](a, b)
        if name in _UNIT_PRESERVING:
            return Exact(_UNIT_PRESERVING[name](a, b), unit)
        if name == "mul":
            return Exact(numbers[0].index * numbers[1].index, numbers[0].unit * numbers[1].unit)
        if name == "cast" and (dtype.is_float or unit == 1):
            return None if dtype is DType.BOOL else numbers[0]
        if name == "floor" or (name in ("cast", "trunc") and dtype is not DType.BOOL and self.ranges.proves(a)):
            return Exact(a // unit)
        if name == "ceil":
            return Exact(a.ceildiv(unit))
        if name == "div" and dtype.is_float:
            divisor = b.constant or 0
            return Exact(a, divisor) if divisor > 0 and divisor.bit_count() == 1 else None
        floors = name in ("floordiv", "mod") or (name in ("div", "rem") and self.ranges.proves(a))
        if floors and not dtype.is_float and b.names.isdisjoint(self.ranges.bounds) and self.ranges.proves(b - 1):
            return Exact(a // b if name in ("floordiv", "div") else a % b)
        return None

    def _materialise(self, op: Operation, fact: Fact) -> bool:
        """Floats stay as they are, because a fact does not know the sign of a zero."""
        if not isinstance(op, elem.ApplyOp | loop.LoadOp):
            return False
        if fact in ((), _FALSE):
            new: Operation = elem.ConstantOp.of(fact == (), op.result.type)
        elif isinstance(fact, Exact) and dtype_of(op.result) is DType.I64 and fact.index.constant is None:
            new = loop.ValueOp.make([], op.result_types, index=fact.index)
        else:
            return False
        replace(op, new)
        self.facts[new.results[0]] = fact
        return True

    def _select(self, op: elem.ApplyOp) -> bool:
        condition, then, otherwise = op.operands
        holds = self.facts.get(condition)
        if isinstance(holds, Fails):
            holds, then, otherwise = holds.conditions, otherwise, then
        if not isinstance(holds, tuple):
            return False
        if holds in ((), _FALSE):
            replace_results(op, [otherwise if holds else then])
        else:
            replace(op, loop.IfOp.of(holds, *(Block([loop.YieldOp.make([side])]) for side in (then, otherwise))))
        return True


_COMPARISONS: dict[str, Callable[[Expr, Expr], Holds]] = {
    "lt": lambda a, b: (b - a - 1,),
    "le": lambda a, b: (b - a,),
    "eq": lambda a, b: (a - b, b - a),
}
_UNIT_PRESERVING: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "neg": lambda a, _: -a,
    "abs": lambda a, _: maximum(a, -a),
    "min": minimum,
    "max": maximum,
}


def _negated(fact: Holds | Fails) -> Holds | Fails:
    if isinstance(fact, Fails):
        return fact.conditions
    if fact in ((), _FALSE):
        return () if fact else _FALSE
    return (-fact[0] - 1,) if len(fact) == 1 else Fails(fact)


def _logic(name: str, facts: Sequence[Fact | None]) -> Holds | Fails | None:
    known = [fact for fact in facts if isinstance(fact, tuple | Fails)]
    if len(known) != 2 or len(facts) != 2:
        return None
    first, second = sorted(known, key=lambda fact: fact not in ((), _FALSE))
    if name == "or":
        neither = _logic("and", [_negated(first), _negated(second)])
        return None if neither is None else _negated(neither)
    if (name, first) in (("and", ()), ("xor", _FALSE)):
        return second
    if name == "and" and isinstance(first, tuple) and isinstance(second, tuple):
        return first + second
    return _negated(second) if (name, first) == ("xor", ()) else None


def _decided(comparison: elem.ApplyOp) -> Holds | None:
    """By the bounds of integers that come from data."""
    (a, b), (c, d) = (bounds(operand, through_loads=True) for operand in comparison.operands)
    gap, ranges = int(comparison.FUNCTION.name == "lt"), Ranges()
    if b is not None and c is not None and ranges.proves(c - b - gap):
        return ()
    return _FALSE if a is not None and d is not None and ranges.refutes(d - a - gap) else None
