"""Read and write modules as text."""

from __future__ import annotations

import bisect
import io
import re
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, FileLineColLoc, ModuleOp, UnknownLoc
from xdsl.dialects.func import Func
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException

from toroid.dialects.elem import Elem
from toroid.dialects.errors import CompileError, source_location
from toroid.dialects.fields import Fields
from toroid.dialects.graph import Graph
from toroid.dialects.host import Host
from toroid.dialects.kernel import Kernel
from toroid.dialects.loop import LoopDialect
from toroid.dialects.verify import verify

MAX_NESTING = 40
"""Of ops within ops."""


def load_dialects(context: Context) -> None:
    for dialect in (Builtin, Func, Fields, Elem, Graph, LoopDialect, Kernel, Host):
        context.load_dialect(dialect)


class _LocatingParser(Parser):
    """Gives each op the position where it was written, unless the text gives it another."""

    def __init__(self, context: Context, text: str, name: str, first_line: int) -> None:
        self._name, self._first_line, self._depth = name, first_line, 0
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        try:
            super().__init__(context, text, name)
        except ParseError as error:
            raise CompileError(error.msg, self.location_of(error.span.start)) from None

    def location_of(self, position: int) -> FileLineColLoc:
        line = bisect.bisect_right(self._line_starts, position) - 1
        return source_location(self._name, self._first_line + line, position - self._line_starts[line] + 1)

    def parse_operation(self) -> Operation:
        location = self.location_of(self.pos)
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise CompileError(f"ops may be nested at most {MAX_NESTING} deep", location)
        try:
            op = super().parse_operation()
        except CompileError:
            raise
        except VerifyException as error:
            raise CompileError(str(error), location) from None
        self._depth -= 1
        if isinstance(op.location, UnknownLoc):
            op.location = location
        return op

    def parse_whole(self) -> ModuleOp:
        try:
            return self.parse_module()
        except ParseError as error:
            raise CompileError(error.msg, self.location_of(error.span.start)) from None
        except RecursionError:
            raise CompileError("this is nested too deeply", self.location_of(self.pos)) from None
        except (ValueError, ArithmeticError, NotImplementedError) as error:  # xDSL's, on odd literals
            raise CompileError(str(error), self.location_of(self.pos)) from None


def _normalised(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def is_blank(text: str) -> bool:
    """Whether there is nothing but comments and white space."""
    return all(line.lstrip()[:2] in ("", "//") for line in text.splitlines())


def parse(text: str, name: str = "<text>", *, first_line: int = 1, context: Context | None = None) -> ModuleOp:
    """Parse and verify IR text, or raise `CompileError`."""
    if context is None:
        load_dialects(context := Context())
    text = _normalised(text)
    if is_blank(text):
        raise CompileError("expected func.func @main, found nothing", source_location(name, first_line, 1))
    try:
        module = _LocatingParser(context, text, name, first_line).parse_whole()
        verify(module)
    except CompileError as error:
        error.quote(name, "\n" * (first_line - 1) + text)
        raise
    return module


def decode(data: bytes, name: str) -> str:
    """The text of a file, with the same lines as the parser will see."""
    try:
        return _normalised(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].split(b"\n")
        raise CompileError("the file is not UTF-8", source_location(name, len(before), len(before[-1]) + 1)) from None


def parse_file(path: Path) -> ModuleOp:
    return parse(decode(path.read_bytes(), str(path)), str(path))


def to_text(module: ModuleOp, *, locations: bool = False, generic: bool = False) -> str:
    stream = io.StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"
