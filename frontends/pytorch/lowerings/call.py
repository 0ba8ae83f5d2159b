"""What a lowering receives, and how it is registered.

A lowering takes a `Call` and then the operator's own arguments, with a `Term` for each tensor and an `Expr`
for each symbolic integer. Its result is cast to the traced dtype. It may raise `Unsupported`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import Layout, Shape
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, Unsupported

Lowering = Callable[..., Term | Sequence[Term]]
LoweringT = TypeVar("LoweringT", bound=Lowering)


@dataclass(frozen=True)
class Call:
    graph: GraphBuilder
    results: Sequence[Layout]
    """As traced."""
    traced_arguments: Sequence[Any]
    used: Collection[int] | None = None
    """The results that anything reads, if that is known."""

    def is_used(self, result: int) -> bool:
        return self.used is None or result in self.used

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dtype(self) -> DType:
        return self.results[0].dtype


class Registry:
    def __init__(self) -> None:
        self.table: dict[str, Lowering] = {}

    def __call__(self, names: str) -> Callable[[LoweringT], LoweringT]:
        """Register for `add` (every overload), `max.dim` or `prims.add`, with spaces between names."""

        def register(lowering: LoweringT) -> LoweringT:
            for name in names.split():
                self.table[name if name.startswith("prims.") else f"aten.{name}"] = lowering
            return lowering

        return register


def fixed(value: Any) -> int:
    """An argument that must be known when compiling."""
    if not isinstance(value, int):
        raise Unsupported(f"the symbolic argument {value}")
    return value


def fixed_number(value: Any) -> float:
    if not isinstance(value, int | float):
        raise Unsupported("a symbolic number")
    return value


def wrapped(dim: Any, rank: int) -> int:
    return fixed(dim) % max(rank, 1)
