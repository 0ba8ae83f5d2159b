"""Arguments for a program, from `.npy` files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import SizeType, layout_of
from toroid.tools.common import UsageError


def load_arguments(entry: Entry, paths: Sequence[str]) -> list[Any]:
    """A size argument is written as a number in place of a path."""
    arguments: list[Any] = [int(path) if path.isdecimal() else _load(path) for path in paths]
    for at, (parameter, array) in enumerate(zip(entry.block.args, arguments, strict=False)):
        # An .npy file has no name for bfloat16: it holds two raw bytes.
        raw = isinstance(array, np.ndarray) and array.dtype == np.dtype("V2")
        if raw and not isinstance(parameter.type, SizeType) and layout_of(parameter).dtype is DType.BF16:
            arguments[at] = array.view(DType.BF16.numpy)
    return arguments


def _load(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # NumPy lets its tokenizer's errors through as well as its own
            raise UsageError(f"{path}: can't be read as an .npy file of numbers: {error}") from None
