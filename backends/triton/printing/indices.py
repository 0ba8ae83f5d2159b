"""Print index expressions as a Triton programmer would: each position, division and mask once, under a name.

    1024*p + lane0, (1024*p + lane0) mod 96    =>    index = 1024 * p + tl.arange(0, 1024)
                                                     rem = index % 96

A name is defined in the outermost block that has all it needs, so nothing is computed in a loop that needn't be.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from toroid.backends.triton.printing.elementwise import Code, constant
from toroid.backends.triton.printing.python import Names, tidy
from toroid.dialects import kernel
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.syntax import format_condition
from toroid.dialects.index import Atom, Call, Expr, Ranges
from toroid.dialects.kernel import LANES, TileShape, joined_shape, padded


@dataclass
class Frame:
    """One block of Python."""

    lines: list[str] = field(default_factory=list)
    named: dict[str, str] = field(default_factory=dict)
    """The variable that holds each expression."""


@dataclass(frozen=True)
class _Variable:
    text: str
    depth: int
    """Of the frame that defines it."""
    shape: TileShape = ()


def _width(shape: TileShape, lane: str) -> int:
    return padded(shape, len(LANES))[-1 - LANES.index(lane)]


def _positions(function: kernel.FuncOp) -> dict[tuple[str, int], list[str]]:
    """For a lane and its width, the counters that step over it a whole tile at a time."""
    found: dict[tuple[str, int], dict[str, None]] = {}
    for op in function.walk():
        if isinstance(op, kernel.Lanewise):
            for expr in (part for whole in op.exprs() for part in (whole, *(call.left for call in whole.calls()))):
                for lane in expr.names.intersection(LANES):
                    width, step = _width(op.shape, lane), expr.split(lane)[0]
                    counters = (name for name in sorted(expr.names) if expr.split(name)[0] == step * width != 0)
                    found.setdefault((lane, width), {}).update(dict.fromkeys(counters))
    return {key: [name for name in names if name not in LANES] for key, names in found.items()}


class Indices:
    def __init__(self, function: kernel.FuncOp, frames: list[Frame], names: Names, wide: str | None) -> None:
        """`wide` spells the type of indices, unless that is plain int32."""
        self.frames, self.names, self.wide = frames, names, wide
        self.variables: dict[str, _Variable] = {}
        self._counters = _positions(function)
        tiled = any(len(op.shape) > 1 for op in function.walk() if isinstance(op, kernel.Lanewise))
        self._stems = dict(zip(LANES, ("col" if tiled else "index", "row", "plane"), strict=True))

    def bind(self, name: str, text: str, shape: TileShape = ()) -> None:
        """Say which variable holds a size, a counter or an index."""
        self.variables[name] = _Variable(text, len(self.frames) - 1, shape)

    def widened(self, text: str) -> str:
        return text if self.wide is None else f"tl.cast({text}, {self.wide})"

    def value(self, expr: Expr, shape: TileShape, ranges: Ranges, given: Sequence[Expr] = ()) -> Code:
        """It needs to be right only where the `given` conditions hold. Its type is that of indices."""
        flat, used = self._flattened(expr, shape, ranges, given)
        return Code(str(flat), DType.I64, joined_shape([(), *(each.shape for each in used)]))

    def mask(self, conditions: Sequence[Expr], shape: TileShape, ranges: Ranges) -> Code:
        if not conditions:
            return constant(True, DType.BOOL)
        masks = []
        for condition in conditions:
            flat, used = self._flattened(condition, shape, ranges, ())
            moving = [each.text for each in used if each.shape]
            stem = f"{moving[0]}_mask" if len(set(moving)) == 1 else "mask"
            masks.append(self._define(format_condition(flat), used, stem))
        return Code(" & ".join(each.text for each in masks), DType.BOOL, joined_shape(each.shape for each in masks))

    def _define(self, text: str, used: Iterable[_Variable], stem: str, shape: TileShape = ()) -> _Variable:
        used = list(used)
        depth = max((each.depth for each in used), default=0)
        frame = self.frames[depth]
        if text not in frame.named:
            frame.named[text] = self.names.fresh(stem)
            frame.lines.append(f"{frame.named[text]} = {tidy(text)}")
        return _Variable(frame.named[text], depth, joined_shape([shape, *(each.shape for each in used)]))

    def lane(self, lane: str, width: int, counter: str | None = None) -> _Variable:
        rank = LANES.index(lane)
        text = (
            f"tl.arange(0, {width})" + (f".to({self.wide})" if self.wide else "") + f"[:{', None' * rank}]" * bool(rank)
        )
        used = [] if counter is None else [self.variables[counter]]
        text = f"{width} * {used[0].text} + {text}" if used else text
        return self._define(text, used, self._stems[lane], (width,) + (1,) * rank)

    def _flattened(
        self, expr: Expr, shape: TileShape, ranges: Ranges, given: Sequence[Expr]
    ) -> tuple[Expr, list[_Variable]]:
        """A polynomial over Python's names, and the variables behind them."""
        lanes: dict[str, tuple[int, str | None]] = {}
        for lane in sorted(expr.names.intersection(LANES)):
            width = _width(shape, lane)
            lanes[lane] = width, None
            if width == 1:
                expr = expr.substitute({lane: Expr.of(0)})
            for counter in self._counters.get((lane, width), ()) if width > 1 else ():
                # From here on the lane's name stands for the whole position.
                shift = {lane: Expr.of(lane) - Expr.of(counter) * width}
                if counter in expr.names and counter in ranges.bounds and counter not in expr.substitute(shift).names:
                    expr, given, lanes[lane] = (
                        expr.substitute(shift),
                        [c.substitute(shift) for c in given],
                        (width, counter),
                    )
                    low, high = ranges.bounds[counter]
                    ranges = ranges.between(lane, low * width, high * width + width - 1)
                    break

        def variable(atom: Atom) -> _Variable:
            if isinstance(atom, Call):
                return call(atom)
            return self.lane(atom, *lanes[atom]) if atom in lanes else self.variables[atom]

        def flatten(part: Expr) -> tuple[Expr, list[_Variable]]:
            used = {atom: variable(atom) for atom in part.atoms()}
            return part.map_atoms(lambda atom: Expr.of(used[atom].text)), list(used.values())

        def call(atom: Call) -> _Variable:
            (left, left_used), (right, right_used) = flatten(atom.left), flatten(atom.right)
            if not atom.divides:
                text = f"tl.{atom.kind}imum({left}, {right})"
            elif ranges.proves(atom.left) or ranges.assuming(given).proves(atom.left):
                text = f"({left}) {'//' if atom.kind == 'floordiv' else '%'} ({right})"
            else:
                text = f"floor_{atom.kind[-3:]}({left}, {right})"
            return self._define(text, [*left_used, *right_used], _STEMS[atom.kind])

        return flatten(expr)


_STEMS = {"floordiv": "div", "mod": "mod", "min": "least", "max": "most"}
