"""Random arguments for a program."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from toroid.backends.runtime.arrays import NUMPY
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry, defining_exprs
from toroid.dialects.core.types import Layout, SizeType, layout_of


def random_arguments(entry: Entry, given_sizes: Mapping[str, int] | None = None, seed: int = 0) -> list[Any]:
    """Floats are standard normal, but for frozen weights. Integers are 1 to 3, which suits most indices."""
    if unknown := sorted(set(given_sizes or ()) - set(entry.argument_sizes)):
        known = ", ".join(entry.argument_sizes) or "none"
        raise ValueError(f"the program has no size {unknown[0]}; its sizes are: {known}")
    sizes, generator = {**entry.hints, **(given_sizes or {})}, np.random.default_rng(seed)
    frozen = set(entry.frozen)
    return [
        defining_exprs(x.type)[0].evaluate(sizes)
        if isinstance(x.type, SizeType)
        else _random(layout_of(x), sizes, generator, is_weight=x in frozen)
        for x in entry.block.args
    ]


def _random(layout: Layout, sizes: Mapping[str, int], generator: np.random.Generator, *, is_weight: bool) -> Any:
    shape, strides = layout.evaluate(sizes)
    if min((*shape, *strides), default=0) < 0:
        raise ValueError(f"the sizes give {layout} a negative size or stride; choose others")
    array, dtype = NUMPY.empty(layout.dtype, shape, strides), layout.dtype
    if dtype.is_float and is_weight:  # a deep network would magnify rounding otherwise, and a variance is positive
        scale = math.sqrt(shape[0] / max(array.size, 1)) if len(shape) > 1 else 0
        array[...] = generator.standard_normal(shape, np.float32) * scale if scale else generator.uniform(0.5, 1, shape)
    elif dtype.is_float:
        array[...] = generator.standard_normal(shape, np.float64 if dtype is DType.F64 else np.float32)
    else:
        array[...] = generator.integers(*((0, 2) if dtype is DType.BOOL else (1, 4)), shape)
    return array
