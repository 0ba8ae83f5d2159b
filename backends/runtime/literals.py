"""Tensors whose elements are in the IR."""

from __future__ import annotations

from typing import Any

import numpy as np

from toroid.dialects.core.boundary import LiteralBase
from toroid.dialects.core.types import layout_of


def literal_array(op: LiteralBase) -> Any:
    layout = layout_of(op.results[0])
    return np.frombuffer(op.elements.data, layout.dtype.numpy).reshape(layout.evaluate({})[0]).copy()
