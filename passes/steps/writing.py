"""Write a schedule in Python. Users and Toroid's own heuristics call the same methods.

    schedule = Schedule()
    rows, columns = schedule["blur_y"].tile(i=32, j=knob(128, 64, 256))
    schedule["blur_x"].compute_at(columns.outer)
    columns.inner.vectorize(16)

Each method adds the op of its name; the `schedule` dialect says what those do. An axis is its name, as a string.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from toroid.dialects import schedule
from toroid.dialects.core.errors import CompileError, source_location
from toroid.dialects.core.fields import Ints
from toroid.dialects.core.syntax import is_name
from toroid.dialects.index import Expr
from toroid.dialects.io.text import schedule_text
from toroid.dialects.io.verify import verify_schedule

KNOB = "knob_"
"""With a property's name after it, the attribute of a step that lists the values for `toroid-tune` to try."""


class Knob(int):
    values: tuple[int, ...]


def knob(*values: int) -> Knob:
    """A number in a step that `toroid-tune` may set to any of these. Otherwise it is the first."""
    if not values or any(type(value) is not int for value in values):
        raise TypeError(f"a knob takes whole numbers, and at least one, not {values!r}")
    (first := Knob(values[0])).values = values
    return first


class AxisName(str):
    """The name of an axis that a step has made. It knows its nest."""

    steps: Steps

    @classmethod
    def of(cls, steps: Steps, name: str) -> Self:
        axis = cls(name)
        axis.steps = steps
        return axis

    def vectorize(self, lanes: int = 0, dim: int = 0) -> None:
        self.steps.vectorize(self, lanes, dim)

    def unroll(self) -> None:
        self.steps.unroll(self)


class Split(NamedTuple):
    outer: AxisName
    inner: AxisName


class Steps:
    """The steps for one nest, in order."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.taken: list[schedule.Step] = []

    def take(self, step: schedule.Step) -> None:
        """Add a step. An error in it will point to the line that asked for it."""
        frame, line = next(pair for pair in traceback.walk_stack(None) if pair[0].f_code.co_filename != __file__)
        step.location = source_location(frame.f_code.co_filename, line, 1)
        for field in step.properties.values():
            _check_field(getattr(field, "data", None), field.name, step)
        verify_schedule(step)
        self.taken.append(step)

    def _add(self, kind: type[schedule.Step], **fields: Any) -> None:
        step = kind.make([], [], [], **{name.removesuffix("_"): _plain(value) for name, value in fields.items()})
        step.attributes.update({KNOB + name: Ints(x.values) for name, x in fields.items() if isinstance(x, Knob)})
        self.take(step)

    def axis(self, name: str) -> AxisName:
        return AxisName.of(self, name)

    def split(self, axis: str, by: int, outer: str = "", inner: str = "") -> Split:
        """The new axes of `i` are by default `i_outer` and `i_inner`."""
        names = outer or f"{axis}_outer", inner or f"{axis}_inner"
        self._add(schedule.SplitOp, axis=axis, by=by, into=names)
        return Split(*map(self.axis, names))

    def factor(self, axis: str, /, **extents: int | Expr) -> list[AxisName]:
        """Each keyword names a new axis, outermost first."""
        sizes = tuple(Expr.of(x) if type(x) is int else x for x in extents.values())
        self._add(schedule.FactorOp, axis=axis, as_=sizes, into=tuple(extents))
        return list(map(self.axis, extents))

    def tile(self, **lengths: int) -> list[Split]:
        """Split some axes, and put all the outer parts outside all the inner ones."""
        splits = [self.split(axis, length) for axis, length in lengths.items()]
        self.reorder(*(each.outer for each in splits), *(each.inner for each in splits))
        return splits

    def merge(self, *axes: str, into: str = "") -> AxisName:
        self._add(schedule.MergeOp, axes=axes, into=(into := into or "_".join(axes)))
        return self.axis(into)

    def reorder(self, *axes: str) -> None:
        self._add(schedule.ReorderOp, axes=axes)

    def parallel(self, *axes: str, chunk: int = 0) -> None:
        self._add(schedule.ParallelOp, axes=axes, chunk=chunk)

    def vectorize(self, axis: str, lanes: int = 0, dim: int = 0) -> None:
        self._add(schedule.VectorizeOp, axis=axis, lanes=lanes, dim=dim)

    def unroll(self, *axes: str) -> None:
        self._add(schedule.UnrollOp, axes=axes)

    def close(self) -> None:
        self._add(schedule.CloseOp)

    def accumulate(self, axis: str, outside: str, finish: str = "", name: str = "sums") -> None:
        """The loop that finishes has the axis `sums_i` for each `i` inside `finish`, or from `outside` on."""
        self._add(schedule.AccumulateOp, axis=axis, outside=outside, finish=finish, as_=name)

    def stage(
        self,
        operand: str,
        at: str,
        layout: Sequence[str] = (),
        name: str = "",
        of: str = "",
        spare: Sequence[int] = (),
        dtype: str = "",
    ) -> None:
        """The loop that copies has the axis `NAME_i` for each `i` of the layout. `name` is by default the operand's."""
        self._add(
            schedule.StageOp,
            operand=operand,
            of=of,
            at=at,
            layout=layout,
            spare=spare,
            type=str(dtype),
            as_=name or operand,
        )

    def pad(self, axis: str, to: int = 0, filling: str = "repeat") -> None:
        self._add(schedule.PadOp, axis=axis, to=to, with_=filling)

    def use(self, instruction: str, axis: str, depth: int = 1) -> None:
        self._add(schedule.UseOp, instruction=instruction, for_=axis, depth=depth)

    def distribute(self, axis: str) -> None:
        self._add(schedule.DistributeOp, axis=axis)

    def skip(self, axis: str) -> None:
        self._add(schedule.SkipOp, axis=axis)

    def trim(self, axis: str, by: int) -> None:
        self._add(schedule.TrimOp, axis=axis, by=by)

    def online(self, axis: str, by: int, name: str = "block") -> AxisName:
        """Returns the axis that counts the blocks."""
        self._add(schedule.OnlineOp, axis=axis, by=by, as_=name)
        return self.axis(name)

    def prefetch(self, tensor: str, at: str, elements: int, ahead: str = "", distance: int = 1) -> None:
        self._add(schedule.PrefetchOp, tensor=tensor, at=at, ahead=ahead, elements=elements, distance=distance)

    def launch(self, warps: int, stages: int = 1, team: int = 1) -> None:
        self._add(schedule.LaunchOp, warps=warps, stages=stages, team=team)

    def template(self, name: str, configuration: object) -> None:
        self._add(schedule.TemplateOp, template=name, with_=str(configuration))

    def compute(self, producer: str, at: str, name: str = "part") -> None:
        """`compute_at`, as the consumer sees it. The producer's axis `i` becomes `NAME_i`."""
        self._add(schedule.ComputeAtOp, producer=producer, at=at, as_=name)

    def compute_at(self, axis: AxisName, name: str = "") -> None:
        """Compute this nest inside an axis of another. The step belongs to that one."""
        if not isinstance(axis, AxisName):
            raise TypeError(f'expected an axis that knows its nest, such as schedule["y"].axis({axis!r})')
        axis.steps.compute(self.name, axis, name or (self.name if is_name(self.name) else "part"))

    def inline(self, producer: str) -> None:
        self._add(schedule.InlineOp, producer=producer)

    def rfactor(self, axis: str, pieces: int, granule: int = 1) -> None:
        self._add(schedule.RfactorOp, axis=axis, pieces=pieces, granule=granule)

    def commute(self, axis: str) -> None:
        self._add(schedule.CommuteOp, axis=axis)

    def pack(self, axis: str, columns: int, depth: int = 1) -> None:
        self._add(schedule.PackOp, axis=axis, columns=columns, depth=depth)

    def store_into(self) -> None:
        self._add(schedule.StoreIntoOp)

    def chain(self, rows: int, panels: Sequence[int] = (), others: str = "wait") -> None:
        self._add(schedule.ChainOp, rows=rows, panels=panels, others=others)

    def compute_with(self, *nests: str, rows: int) -> None:
        self._add(schedule.ComputeWithOp, nests=nests, rows=rows)


class Schedule:
    """What the `schedule=` option takes. Its text is what `--schedule` takes."""

    def __init__(self) -> None:
        self._nests: dict[tuple[str, str, tuple[str, ...]], Steps] = {}

    def __getitem__(self, name: str) -> Steps:
        return self.nest(name)

    def nest(self, name: str, during: str = "", *, typical: bool = False, optional: bool = False) -> Steps:
        """The steps for the nests of a name. With `during`, they take the place of that pass's heuristics."""
        flags = tuple(flag for flag, is_set in (("typical", typical), ("optional", optional)) if is_set)
        return self._nests.setdefault((name, during, flags), Steps(name))

    def blocks(self) -> list[schedule.NestOp]:
        blocks = []
        for (name, during, flags), steps in self._nests.items():
            if steps.taken or during:
                blocks.append(schedule.NestOp.of(name, (step.clone() for step in steps.taken), during, flags))
                blocks[-1].location = steps.taken[0].location if steps.taken else blocks[-1].location
        return blocks

    def __str__(self) -> str:
        return "".join(map(schedule_text, self.blocks()))


def _plain(value: object) -> object:
    """Without the ties of an `AxisName`, and immutable."""
    if isinstance(value, str | Knob):
        return str(value) if isinstance(value, str) else int(value)
    return tuple(map(_plain, value)) if isinstance(value, Iterable) else value


def _check_field(value: object, field: str, step: schedule.Step) -> None:
    """What the parser would see to, if the step were text."""
    if field.endswith("s") != isinstance(value, tuple):
        raise CompileError(f"{step.name}: {value!r} is not of the right kind", step)
    for item in value if isinstance(value, tuple) else (value,):
        if "int" in field:
            expected = "" if type(item) is int else "a whole number"
        elif "indices" in field:
            expected = "" if isinstance(item, Expr) else "a size"
        elif "name" in field:
            expected = "" if isinstance(item, str) and (not item or is_name(item)) else "a name"
        else:
            expected = "" if isinstance(item, str) else "text"
        if expected:
            raise CompileError(f"{step.name}: expected {expected}, found {item!r}", step)
