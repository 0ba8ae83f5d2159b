"""What a pass receives beside the module."""

from __future__ import annotations

from xdsl.context import Context

from toroid.dialects.text import load_dialects
from toroid.passes.choices import Choices


class PassContext(Context):
    """An xDSL context that knows Toroid's dialects and carries the heuristics of one compilation."""

    def __init__(self, choices: Choices | None = None) -> None:
        super().__init__()
        self.choices = choices or Choices()
        load_dialects(self)

    def clone(self) -> PassContext:
        return PassContext(self.choices)


def choices_of(context: Context) -> Choices:
    return context.choices if isinstance(context, PassContext) else Choices()
