"""Formulas over elementwise functions, written once with Python's operators and emitted anywhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from toroid.dialects.core.dtypes import DType, Number


class Emitter(Protocol):
    """Whatever turns a function of terms into something: IR, LLVM text or a NumPy value."""

    def apply(self, function: str, operands: Sequence[Term], dtype: DType | None = None) -> Term:
        """`dtype` is the result type of a cast or a bitcast."""

    def constant(self, value: Number, like: Term) -> Term: ...


class LoopingEmitter(Emitter, Protocol):
    """One that expands functions, and so must run their loops."""

    def loop(
        self, state: Sequence[Term], running: Term, step: Callable[[Sequence[Term], Term], tuple[Sequence[Term], Term]]
    ) -> Sequence[Term]:
        """While any lane is running, `step` takes the state and the running lanes, and gives the next of both."""


def repeat(
    state: Sequence[Term], running: Callable[..., Term], advance: Callable[..., Sequence[Term]]
) -> Sequence[Term]:
    """Advance each lane's state for as long as that lane is running. Both functions take the parts of a state."""

    def step(now: Sequence[Term], active: Term) -> tuple[Sequence[Term], Term]:
        following = [active.select(new, old) for new, old in zip(advance(*now), now, strict=True)]
        return following, running(*following)

    return cast(LoopingEmitter, state[0].emitter).loop(state, running(*state), step)


class Term:
    """A value of some emitter. A Python number beside a term takes that term's type."""

    __slots__ = ("dtype", "emitter", "value")

    def __init__(self, emitter: Emitter, value: Any, dtype: DType) -> None:
        self.emitter = emitter
        self.value = value
        self.dtype = dtype

    def like(self, value: Term | Number) -> Term:
        return value if isinstance(value, Term) else self.emitter.constant(self.dtype.convert(value), self)

    def apply(self, function: str, *others: Term | Number) -> Term:
        return self.emitter.apply(function, [self, *map(self.like, others)])

    def cast(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else self.emitter.apply("cast", [self], dtype)

    def bitcast(self, dtype: DType) -> Term:
        return self.emitter.apply("bitcast", [self], dtype)

    def select(self, then: Term | Number, otherwise: Term | Number) -> Term:
        model = then if isinstance(then, Term) else otherwise
        assert isinstance(model, Term), "one choice must be a term, to give the other its type"
        return self.emitter.apply("select", [self, model.like(then), model.like(otherwise)])

    def is_nan(self) -> Term:
        return self.apply("ne", self)

    def __add__(self, other: Term | Number) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | Number) -> Term:
        return self.apply("sub", other)

    def __rsub__(self, other: Number) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | Number) -> Term:
        return self.apply("mul", other)

    def __truediv__(self, other: Term | Number) -> Term:
        return self.apply("div", other)

    def __rtruediv__(self, other: Number) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __abs__(self) -> Term:
        return self.apply("abs")

    def __and__(self, other: Term | Number) -> Term:
        return self.apply("and", other)

    def __or__(self, other: Term | Number) -> Term:
        return self.apply("or", other)

    def __xor__(self, other: Term | Number) -> Term:
        return self.apply("xor", other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __lshift__(self, other: Term | Number) -> Term:
        return self.apply("shl", other)

    def __rshift__(self, other: Term | Number) -> Term:
        return self.apply("shr", other)

    def __lt__(self, other: Term | Number) -> Term:
        return self.apply("lt", other)

    def __le__(self, other: Term | Number) -> Term:
        return self.apply("le", other)

    def __gt__(self, other: Term | Number) -> Term:
        return self.like(other) < self

    def __ge__(self, other: Term | Number) -> Term:
        return self.like(other) <= self
