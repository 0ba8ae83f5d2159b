"""What a pass receives beside the module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Operation

from toroid.dialects.errors import describe, position_of
from toroid.dialects.text import load_dialects
from toroid.passes.choices import Choices


@dataclass(frozen=True)
class Remark:
    """What a pass did, or why it did not."""

    position: FileLineColLoc | None
    message: str

    def __str__(self) -> str:
        return f"{'toroid' if self.position is None else describe(self.position)}: remark: {self.message}"


class PassContext(Context):
    """An xDSL context that knows Toroid's dialects and carries the heuristics of one compilation."""

    def __init__(self, choices: Choices | None = None, listener: Callable[[Remark], None] | None = None) -> None:
        super().__init__()
        self.choices = choices or Choices()
        self.listener = listener
        load_dialects(self)

    def clone(self) -> PassContext:
        return PassContext(self.choices, self.listener)


def choices_of(context: Context) -> Choices:
    return context.choices if isinstance(context, PassContext) else Choices()


def remark(context: Context, at: Operation, message: str, other: Operation | None = None) -> None:
    """Tell whoever listens. `{other}` in the message stands for the source position of `other`."""
    if isinstance(context, PassContext) and context.listener is not None:
        there = position_of(other)
        message = message.replace("{other}", "an unknown line" if there is None else describe(there))
        context.listener(Remark(position_of(at), message))
