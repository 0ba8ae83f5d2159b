"""The arguments that a program keeps from call to call, such as the buffers that an exported module updates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from toroid.backends.runtime.arrays import NUMPY, arrays_for, torch_arrays
from toroid.backends.runtime.literals import literal_array
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Bytes
from toroid.dialects.core.types import layout_of


class State:
    def __init__(self, entry: Entry) -> None:
        self._others = len(entry.block.args) - len(entry.state)
        self._arrays: list[Any] = []
        for op, argument in zip(entry.state, entry.block.args, strict=False):
            layout = layout_of(argument)
            array = NUMPY.laid_out(literal_array(op), layout.dtype, *layout.evaluate({}))
            device = layout.device or entry.device or "cpu"
            self._arrays.append(array if device == "cpu" else torch_arrays().from_numpy(array).to(device))

    def before(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """All the arguments of `main`. A caller that gives them all brings state of its own."""
        if len(arguments) == self._others + len(self._arrays):
            return arguments
        if len(arguments) != self._others:
            raise TypeError(f"expected {self._others} arguments, got {len(arguments)}")
        arrays = arrays_for(arguments)
        return [*(x if hasattr(x, "cpu") else arrays.from_numpy(x) for x in self._arrays), *arguments]

    def recorded_in(self, module: ModuleOp) -> ModuleOp:
        """A copy of the module that starts from the state as it is now."""
        for op, array in zip(Entry(copy := module.clone()).state, self._arrays, strict=True):
            op.elements = Bytes((torch_arrays().to_numpy(array.cpu()) if hasattr(array, "cpu") else array).tobytes())
        return copy
