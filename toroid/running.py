"""Run passes one by one, and leave a reproducer if one throws."""

from __future__ import annotations

import gc
import os
import shlex
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects.core.errors import CompileError
from toroid.dialects.io import weights
from toroid.dialects.io.text import to_text
from toroid.dialects.io.verify import verify
from toroid.passes import pipeline
from toroid.passes.context import PassContext

_RARELY = (50_000, 20, 1 << 30)


class PassFailure(CompileError):
    """A pass threw, left IR that does not verify, or changed what the program computes."""

    pass_name = ""
    kind = ""
    """The same for failures that probably have one cause."""

    def blaming(self, culprit: ModulePass, kind: str) -> PassFailure:
        self.pass_name, self.kind = culprit.name, kind
        return self


@contextmanager
def rare_collections() -> Iterator[None]:
    """A full collection walks all of PyTorch's objects, and passes allocate enough to set off many."""
    before = gc.get_threshold()
    if before == _RARELY or not before[0]:  # another compilation has done it, or the user has stopped collections
        yield
        return
    try:
        gc.set_threshold(*_RARELY)
        yield
    finally:
        gc.set_threshold(*before)


def apply(each: ModulePass, context: PassContext, module: ModuleOp, *, verified: bool) -> None:
    try:
        pipeline.run([each], context, module)
    except (CompileError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in reversed(frames) if "site-packages" not in frame.filename), frames[-1])
        kind = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
        raise PassFailure(f"the pass {each.name} raised {kind}: {error}").blaming(each, kind) from error
    try:
        if verified:
            verify(module)
    except CompileError as error:
        raise PassFailure(f"{error.message} (after the pass {each.name})", error.position).blaming(
            each, "invalid"
        ) from None


def run_passes(
    passes: Sequence[ModulePass],
    context: PassContext,
    original: ModuleOp,
    after_each: Callable[[ModulePass, ModuleOp], None] = lambda *_: None,
    *,
    verified: bool = False,
    flags: Sequence[str] = (),
) -> ModuleOp:
    """On a copy. `flags` are what `toroid-opt` would need to do the same."""
    module = original.clone()
    for at, each in enumerate(passes):
        try:
            apply(each, context, module, verified=verified)
        except PassFailure as failure:
            if failure.kind != "invalid":
                pipeline.run(passes[:at], context.clone(), before := original.clone())
                failure.message += _reproducer(before, [*flags, "-p", str(each)])
            raise
        after_each(each, module)
    return module


def write_module(module: ModuleOp, path: Path, heading: str = "", *, shared: bool = False) -> None:
    """With its locations. Large literals go to a safetensors file beside it, which others may share."""
    weights.write_file(copy := module.clone(), path.with_suffix(".safetensors"), shared=shared)
    path.write_text(heading + to_text(copy, locations=True), encoding="utf-8")


def _reproducer(module: ModuleOp, arguments: Sequence[str]) -> str:
    try:
        descriptor, name = tempfile.mkstemp(".mlir", "toroid-reproducer-", os.environ.get("TOROID_DUMP_DIR") or None)
        os.close(descriptor)
        write_module(module, Path(name), f"// RUN: toroid-opt %s {' '.join(shlex.join(arguments).splitlines())}\n")
    except OSError as error:
        return f"\nnote: no reproducer could be written: {error.strerror}"
    return f"\nnote: to reproduce it: toroid-opt {shlex.join([name, *arguments])}"
