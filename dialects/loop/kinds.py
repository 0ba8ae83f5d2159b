"""The kind of a loop's axis, which says how it runs. It is written after the extent.

i < n                      open: nothing has been decided
i < n grid                 a program for each point
i < n grid 4096 lanes 16   a program for each 4096 points, which it takes 16 at a time
i < n serial               one point after another
i < 3 unrolled             likewise, with a copy of the body for each
i < 6 lanes 6 dim 1        along `lane1` of the tiles; without `dim`, along `lane0`
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from toroid.dialects.core import syntax
from toroid.dialects.core.fields import Axis, Field

ORDERS = ("open", "grid", "serial", "unrolled")
MAX_DIMS = 3


@dataclass(frozen=True)
class LoopKind:
    order: str = "open"
    chunk: int = 0
    """On the grid, how many points a program takes. Zero is one tile."""
    lanes: int = 1
    dim: int = 0

    @property
    def is_in_order(self) -> bool:
        return self.order in ("serial", "unrolled")

    def __str__(self) -> str:
        words: list[object] = [] if self.order == "open" else [self.order]
        if self.chunk:
            words.append(self.chunk)
        if self.lanes > 1:
            words += ["lanes", self.lanes, "dim", self.dim] if self.dim else ["lanes", self.lanes]
        return " ".join(map(str, words))

    @staticmethod
    def parse(parser: AttrParser) -> LoopKind:
        def number(least: int, most: int) -> int:
            start, value = parser.pos, parser.parse_integer(allow_boolean=False)
            if not least <= value <= most:
                parser.raise_error(f"expected a number from {least} to {most}", start)
            return value

        order = parser.parse_optional_keyword_in(ORDERS) or "open"
        chunk = parser.parse_optional_integer(allow_boolean=False, allow_negative=False) if order == "grid" else 0
        if not parser.parse_optional_keyword("lanes"):
            return LoopKind(order, chunk or 0)
        lanes = number(2, 1 << 15)
        return LoopKind(
            order, chunk or 0, lanes, number(0, MAX_DIMS - 1) if parser.parse_optional_keyword("dim") else 0
        )


OPEN = LoopKind()


@irdl_attr_definition
class LoopKinds(Field[tuple[LoopKind, ...]]):
    name = "loop.kinds"

    @classmethod
    def parse_short(cls, parser: AttrParser) -> tuple[LoopKind, ...]:
        return syntax.parse_bracketed(parser, lambda: LoopKind.parse(parser))

    def short(self) -> str:
        return f"[{syntax.joined(str(kind) or 'open' for kind in self.data)}]"


def parse_axes(parser: AttrParser) -> tuple[tuple[Axis, ...], tuple[LoopKind, ...]]:
    """`(i < n grid, j < 8)`"""

    def parse_axis() -> tuple[Axis, LoopKind]:
        name = syntax.parse_name(parser)
        parser.parse_punctuation("<")
        return Axis(name, syntax.parse_expr(parser)), LoopKind.parse(parser)

    start, pairs = parser.pos, syntax.parse_parenthesised(parser, parse_axis)
    if len(pairs) > syntax.MAX_AXES:
        parser.raise_error(f"a loop may have at most {syntax.MAX_AXES} axes", start)
    return tuple(axis for axis, _ in pairs), tuple(kind for _, kind in pairs)


def format_axes(axes: tuple[Axis, ...], kinds: tuple[LoopKind, ...]) -> str:
    texts = (f"{name} < {extent} {kind}".rstrip() for (name, extent), kind in zip(axes, kinds, strict=True))
    return f"({syntax.joined(texts)})"
