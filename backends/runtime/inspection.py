"""What `inspect` does with a tensor."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from toroid.dialects.core.boundary import InspectBase
from toroid.dialects.core.types import dtype_of


def inspect(op: InspectBase, array: Any) -> None:
    if "print" in op.flags.data:
        print(f"{op.description()}\n{array}")
    if op.folder.data:
        _save(array, Path(op.folder.data), re.sub(r"\W+", "_", op.label.data))
    if "nan" in op.flags.data and dtype_of(op.operands[0]).is_float and (found := int(np.isnan(array).sum())):
        raise FloatingPointError(f"{op.description()} has NaN in {found} of {array.size} elements")


def _save(array: Any, folder: Path, stem: str) -> None:
    """Numbered in the order of running, and never over an earlier file."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(sum(1 for _ in folder.iterdir())):
        try:
            with (folder / f"{number:04}-{stem}.npy").open("xb") as file:
                np.save(file, array)
            return
        except FileExistsError:
            continue
