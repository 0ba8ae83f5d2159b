"""Keep the elements of literals outside the IR text: in a safetensors file, or in a container of the caller's.

    %w = graph.literal weight "w0" in "model.safetensors" : f32[384, 384]

In memory a literal always has its elements. The key and the file only say how it is printed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from toroid.dialects.boundary import LiteralBase
from toroid.dialects.entry import Entry
from toroid.dialects.errors import CompileError
from toroid.dialects.fields import Bytes, Text
from toroid.dialects.subprograms import all_programs
from toroid.dialects.types import layout_of

LARGEST_INLINE = 256
"""In bytes."""


def literals(module: ModuleOp) -> list[LiteralBase]:
    return [op for each in all_programs(module) for op in Entry(each).block.ops if isinstance(op, LiteralBase)]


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
    for op in module.walk():
        key, file = op.properties.get("key"), op.properties.get("file")
        if isinstance(op, LiteralBase) and isinstance(key, Text) and isinstance(file, Text) and key.data:
            if file.data:
                op.elements, op.file = Bytes(_read(op, path := folder / file.data)), Text(str(path.absolute()))
            elif key.data in given:
                op.elements, op.key = Bytes(given[key.data]), Text("")
            else:
                raise CompileError(f"{op.name}: the weight {key.data!r} is in no file", op)


def _read(op: LiteralBase, path: Path) -> bytes:
    from safetensors import SafetensorError, safe_open

    try:
        if not path.is_file():
            raise FileNotFoundError("there is no such file")
        with safe_open(path, "numpy") as file:
            return bytes(file.get_tensor(op.key.data).tobytes())
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        raise CompileError(f"{op.name}: can't read {op.key.data!r} from {path}: {error}", op) from None
