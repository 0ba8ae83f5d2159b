"""The errors that users see, and where they point."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xdsl.dialects.builtin import ArrayAttr, FileLineColLoc, FusedLoc, IntAttr, LocationAttr, NoneAttr, StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException


class CompileError(VerifyException):
    """The program can't be compiled: it does not parse, does not verify, or needs what was forbidden."""

    def __init__(self, message: str, at: Operation | Attribute | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.position = position_of(at)
        self.source_line: str | None = None

    def quote(self, name: str, text: str) -> None:
        """Show the offending line, if the error lies in the file of that name and text."""
        if self.position is not None and self.position.filename.data == name:
            lines = text.split("\n")
            if 0 < self.position.line.data <= len(lines):
                self.source_line = lines[self.position.line.data - 1]

    def __str__(self) -> str:
        if self.position is None:
            return f"error: {self.message}"
        text = f"{describe(self.position)}: error: {self.message}"
        if self.source_line is None:
            return text
        indent = "".join(c if c == "\t" else " " for c in self.source_line[: self.position.column.data - 1])
        return f"{text}\n{self.source_line}\n{indent}^"


class BoundsError(IndexError, RuntimeError):
    """An index was out of range. Eager PyTorch raises one base class or the other, depending on the op."""


class DivisionError(ZeroDivisionError, RuntimeError):
    """An integer was divided by zero."""


class SizeError(ValueError, RuntimeError):
    """The sizes are not ones that the program can work with. Where they come from data, eager's is a RuntimeError."""


def size_error(at: Operation, needs: str, found: str) -> SizeError:
    return SizeError(f"{requirement(at, needs)}, but {found}")


def requirement(at: Operation, needs: str) -> str:
    position = position_of(at)
    return f"{'the program' if position is None else f'the op at {describe(position)}'} needs {needs}"


def bounds_error(at: Operation) -> BoundsError:
    return BoundsError(f"index out of range: it is out of bounds{_suffix(at)}")


def division_error(at: Operation) -> DivisionError:
    return DivisionError(f"ZeroDivisionError: integer division by zero{_suffix(at)}")


def _suffix(at: Operation) -> str:
    position = position_of(at)
    return "" if position is None else f" (at {describe(position)})"


def source_location(file: str, line: int, column: int) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))


def describe(position: FileLineColLoc) -> str:
    return f"{position.filename.data}:{position.line.data}:{position.column.data}"


def positions_of(location: Attribute) -> Iterator[FileLineColLoc]:
    if isinstance(location, FileLineColLoc):
        yield location
    elif isinstance(location, FusedLoc) and isinstance(location.locations, ArrayAttr):
        for part in location.locations.data:
            yield from positions_of(part)


def position_of(at: Operation | Attribute | None) -> FileLineColLoc | None:
    """The first source position of a location, or of an op or else the nearest op around it."""
    while isinstance(at, Operation):
        if (position := position_of(at.location)) is not None:
            return position
        at = at.parent_op()
    return None if at is None else next(positions_of(at), None)


def fused_location(ops: Iterable[Operation]) -> LocationAttr | None:
    """One location that keeps the origins of all the ops."""
    locations = {id(op.location): op.location for op in ops}.values()
    positions = list({describe(p): p for location in locations for p in positions_of(location)}.values())
    if len(positions) < 2:
        return positions[0] if positions else None
    return FusedLoc(ArrayAttr(positions), NoneAttr())
