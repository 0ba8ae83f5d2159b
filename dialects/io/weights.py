"""Keep the elements of literals outside the IR text: in a safetensors file, or in a container of the caller's.

    %w = graph.literal weight "w0" in "model.safetensors" : f32[384, 384]

In memory a literal always has its elements. The key and the file only say how it is printed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from toroid.dialects.core.boundary import LiteralBase
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.fields import Bytes, Text
from toroid.dialects.core.subprograms import all_programs
from toroid.dialects.core.types import layout_of

LARGEST_INLINE = 256
"""In bytes."""


def literals(module: ModuleOp) -> list[LiteralBase]:
    inside = (op for each in all_programs(module) for op in Entry(each).block.ops)
    return [op for op in (*module.ops, *inside) if isinstance(op, LiteralBase)]


def set_aside(module: ModuleOp) -> dict[str, LiteralBase]:
    """Give each large literal a key, so that it prints without its elements."""
    aside: dict[str, LiteralBase] = {}
    for op in literals(module):
        large = len(op.elements.data) > LARGEST_INLINE
        op.key, op.file = Text(f"w{len(aside)}" * large), Text("")
        aside.update({op.key.data: op} if large else {})
    return aside


def write_file(module: ModuleOp, path: Path, *, shared: bool = False) -> None:
    """Move the large literals to a file, if there are any. The text must then lie in the same folder.

    A `shared` file is named for its contents, so that modules with the same literals have one between them.
    """
    from safetensors.numpy import save

    arrays, aside = {}, set_aside(module)
    for key, op in aside.items():
        layout = layout_of(op.results[0])
        dtype = f"u{layout.dtype.size}" if layout.dtype.size == 1 and layout.dtype.is_float else layout.dtype.numpy
        arrays[key] = np.frombuffer(op.elements.data, dtype).reshape(layout.evaluate({})[0])
    if arrays:
        content = save(arrays)
        path = path.with_stem(hashlib.sha256(content).hexdigest()[:12]) if shared else path
        path.write_bytes(content)
        for op in aside.values():
            op.file = Text(path.name)


def fill_in(module: ModuleOp, folder: Path, given: Mapping[str, bytes]) -> None:
    """Find the elements of each literal that was written as a key. A file's name becomes absolute."""
    opened: dict[Path, dict[str, Any]] = {}
    for op in module.walk():
        key, file = op.properties.get("key"), op.properties.get("file")
        if isinstance(op, LiteralBase) and isinstance(key, Text) and isinstance(file, Text) and key.data:
            if file.data:
                op.elements, op.file = Bytes(_read(op, path := folder / file.data, opened)), Text(str(path.absolute()))
            elif key.data in given:
                op.elements, op.key = Bytes(given[key.data]), Text("")
            else:
                raise CompileError(f"{op.name}: the weight {key.data!r} is in no file", op)


def _read(op: LiteralBase, path: Path, opened: dict[Path, dict[str, Any]]) -> bytes:
    from safetensors import SafetensorError, deserialize

    layout, key = layout_of(op.results[0]), op.key.data
    try:
        if not path.is_file():
            raise FileNotFoundError("there is no such file")
        if path not in opened:
            opened[path] = dict(deserialize(path.read_bytes()))
        if key not in opened[path]:
            raise ValueError("the file has no such tensor")
        tensor = opened[path][key]
        if tensor["dtype"] not in _spellings(layout.dtype) or tuple(tensor["shape"]) != layout.shape:
            raise ValueError(f"expected {layout}, found {tensor['dtype'].lower()}{tensor['shape']}")
        return bytes(tensor["data"])
    except (OSError, ValueError, SafetensorError) as error:
        raise CompileError(f"{op.name}: can't read {key!r} from {path}: {error}", op) from None


def _spellings(dtype: DType) -> tuple[str, ...]:
    """In a safetensors file. `write_file` keeps 8-bit floats as their bytes, since NumPy has no name for them."""
    return (dtype.upper().replace("F8", "F8_"), "U8") if dtype.startswith("f8") else (dtype.upper(),)
