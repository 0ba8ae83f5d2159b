"""Run a pipeline, and keep what the page shows.

Each op of the input gets a location of its own, its number. Passes carry locations along, so whatever comes out can be
traced to the ops that it came from, and through them to their source lines.
"""

from __future__ import annotations

import io
import itertools
import re
import time
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from toroid.debug.checking import name_values
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError, describe, position_of, positions_of, source_location
from toroid.dialects.io import weights
from toroid.dialects.io.verify import verify
from toroid.passes.context import Decision, Remark
from toroid.running import apply
from toroid.tools.common import Setup

_NUMBERED = "<op>"

Source = tuple[str, int]
"""A file and a line."""


@dataclass(frozen=True)
class Line:
    text: str
    origins: frozenset[int] = frozenset()


@dataclass
class Stage:
    name: str
    lines: list[Line]
    seconds: float = 0
    remarks: list[Line] = field(default_factory=list)


def origins(op: Operation) -> frozenset[int]:
    """The numbers of the input's ops that an op comes from, with all that is inside it."""
    found = (position for inner in op.walk() for position in positions_of(inner.location))
    return frozenset(position.line.data for position in found if position.filename.data == _NUMBERED)


class _LinePrinter(Printer):
    def lines_of(self, module: ModuleOp) -> list[Line]:
        self._starts: dict[int, frozenset[int]] = {}
        self.print_op(module)
        assert isinstance(self.stream, io.StringIO)
        texts = self.stream.getvalue().split("\n")
        return [Line(text, self._starts.get(at, frozenset())) for at, text in enumerate(texts)]

    def print_op(self, op: Operation) -> None:
        if op.dialect_name() not in ("builtin", "func"):
            self._starts[self._current_line] = origins(op)
        super().print_op(op)


class Recording:
    def __init__(self, module: ModuleOp, setup: Setup) -> None:
        self.sources: list[Source | None] = []
        for op in module.walk():
            if op.dialect_name() not in ("builtin", "schedule"):
                position = position_of(op.location)
                op.location = source_location(_NUMBERED, len(self.sources), 0)
                self.sources.append(None if position is None else (position.filename.data, position.line.data))
        weights.set_aside(module)
        name_values(module, numbers := itertools.count())
        self.input, self.output, self.failure = module.clone(), module, ""
        self.stages = [Stage("input", self._lines(module))]
        self.decisions = setup.context.journal = list[Decision]()
        for each in setup.passes:
            remarks, before, started = list[Remark](), module.clone(), time.perf_counter()
            setup.context.listener = remarks.append
            try:
                apply(each, setup.context, module, verified=False)
                seconds = time.perf_counter() - started
                verify(module)
            except CompileError as error:
                self.output, self.failure = before, self._readable(f"{each.name}: {error}")
                break
            name_values(module, numbers)
            self._add(each, seconds, remarks)

    def _add(self, done: ModulePass, seconds: float, remarks: list[Remark]) -> None:
        texts = list(map(str, remarks))
        said = [Line(self._readable(text), numbers_in(text)) for text in texts]
        self.stages.append(Stage(str(done), self._lines(self.output), seconds, said))

    @staticmethod
    def _lines(module: ModuleOp) -> list[Line]:
        return _LinePrinter(io.StringIO()).lines_of(module)

    def _readable(self, text: str) -> str:
        return re.sub(rf"{_NUMBERED}:(\d+):0", lambda found: self.place(int(found[1])), text)

    def place(self, number: int) -> str:
        source = self.sources[number]
        return "an unknown line" if source is None else f"{source[0].rpartition('/')[2]}:{source[1]}"

    def restore_locations(self) -> None:
        """In the output, so that generated code quotes real lines."""
        for op in self.output.walk():
            position = position_of(op.location)
            if position is not None and (source := self.sources[next(iter(numbers_in(describe(position))))]):
                op.location = source_location(*source, 1)

    @property
    def entry(self) -> Entry:
        return Entry(self.output)


def numbers_in(text: str) -> frozenset[int]:
    return frozenset(map(int, re.findall(rf"{_NUMBERED}:(\d+):0", text)))
