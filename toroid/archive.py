"""A saved program: an uncompressed ZIP of `manifest.json`, the final IR as `module.mlir`, and `weights/KEY`.

It holds no machine code and no pickles. Its kernel IR is still trusted code.
"""

from __future__ import annotations

import io
import json
import zipfile
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from toroid.cache import store
from toroid.dialects.core.errors import CompileError
from toroid.dialects.io import text, weights

FORMAT, VERSION = "toroid-program", 1


def write_archive(path: Path, module: ModuleOp, target: str) -> None:
    constants = weights.set_aside(copy := module.clone())
    members = {
        "manifest.json": json.dumps({"format": FORMAT, "version": VERSION, "target": target}).encode(),
        "module.mlir": text.to_text(copy, locations=True).encode(),
        **{f"weights/{key}": op.elements.data for key, op in constants.items()},
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    store.write_atomically(path, buffer.getvalue())


def read_archive(path: Path) -> tuple[str, str, dict[str, bytes]]:
    """The target, the IR text and the weights."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] != FORMAT:
                raise ValueError(f"its format is {manifest['format']!r}")
            if manifest["version"] != VERSION:
                raise CompileError(
                    f"{path}: this is version {manifest['version']}, and this Toroid reads up to {VERSION}"
                )
            keys = [name.removeprefix("weights/") for name in archive.namelist() if name.startswith("weights/")]
            constants = {key: archive.read(f"weights/{key}") for key in keys}
            return str(manifest["target"]), text.decode(archive.read("module.mlir"), str(path)), constants
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError, NotImplementedError, RuntimeError) as error:
        raise CompileError(f"{path}: not a saved Toroid program, or a damaged one: {error}") from None
