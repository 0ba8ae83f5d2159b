"""Arguments for a program: from `.npy` files, or drawn at random."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toroid.backends.runtime.arrays import NUMPY
from toroid.dialects.dtypes import DType
from toroid.dialects.entry import Entry, defining_exprs
from toroid.dialects.types import Layout, SizeType, layout_of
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


def random_arguments(entry: Entry, given_sizes: Mapping[str, int], seed: int) -> list[Any]:
    """Floats are standard normal. Integers are 1 to 3, which suits most indices and all divisors."""
    if unknown := sorted(set(given_sizes) - set(entry.argument_sizes)):
        raise UsageError(
            f"the program has no size {unknown[0]}; its sizes are: {', '.join(entry.argument_sizes) or 'none'}"
        )
    sizes, generator = {**entry.hints, **given_sizes}, np.random.default_rng(seed)
    return [
        defining_exprs(x.type)[0].evaluate(sizes)
        if isinstance(x.type, SizeType)
        else _random(layout_of(x), sizes, generator)
        for x in entry.block.args
    ]


def _random(layout: Layout, sizes: Mapping[str, int], generator: np.random.Generator) -> Any:
    shape, strides = layout.evaluate(sizes)
    if min((*shape, *strides), default=0) < 0:
        raise UsageError(f"the sizes give {layout} a negative size or stride; choose others with --size")
    array, dtype = NUMPY.empty(layout.dtype, shape, strides), layout.dtype
    if dtype.is_float:
        array[...] = generator.standard_normal(shape)
    else:
        array[...] = generator.integers(*((0, 2) if dtype is DType.BOOL else (1, 4)), shape)
    return array
