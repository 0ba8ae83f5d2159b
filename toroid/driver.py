"""From IR to a program that can be called."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from toroid.backends.interpreter.executable import Interpreter
from toroid.backends.llvm.executable import NativeExecutable
from toroid.backends.runtime.arrays import Arrays, arrays_for
from toroid.backends.runtime.signature import Executable, Signature
from toroid.backends.triton.executable import TritonExecutable, require_triton
from toroid.dialects import text
from toroid.dialects.boundary import ExternBase
from toroid.dialects.entry import Entry
from toroid.dialects.errors import CompileError, describe, position_of
from toroid.dialects.subprograms import all_programs
from toroid.dialects.target import Target
from toroid.dialects.verify import verify
from toroid.options import Options
from toroid.passes import pipeline
from toroid.passes.context import PassContext

if TYPE_CHECKING:
    from torch.export import ExportedProgram

remarks = logging.getLogger("toroid")


class Program:
    """A compiled module. Call it with NumPy arrays or torch tensors, and get the same kind back."""

    def __init__(self, module: ModuleOp, executable: Executable) -> None:
        self.module = module
        """The IR after the last pass."""
        self._executable = executable
        on_triton = isinstance(executable, TritonExecutable)
        self._signature = Signature(Entry(module), ("cuda", "cpu") if on_triton else ("cpu",))
        self._for_gpu: Callable[[], Program] | None = None
        """Gives the same program for CUDA tensors, if the target was left to follow the device."""

    @property
    def source(self) -> str | None:
        """On the triton target, the Python module that runs."""
        return self._executable.printed.source if isinstance(self._executable, TritonExecutable) else None

    def __call__(self, *arguments: Any) -> Any:
        if self._for_gpu is not None and any(getattr(argument, "is_cuda", False) for argument in arguments):
            return self._for_gpu()(*arguments)
        results = self._run(arrays_for(arguments), arguments)
        return results[0] if len(results) == 1 else tuple(results)

    def _run(self, arrays: Arrays, arguments: Sequence[Any]) -> list[Any]:
        conformed, sizes = self._signature.bind(arrays, arguments)
        results = self._executable.run(arrays, conformed, sizes)
        for at in self._signature.overwritten:
            if conformed[at] is not arguments[at]:
                arrays.copy(conformed[at], arguments[at])
            arrays.note_write(arguments[at])
        return results

    def _run_unchecked(self, arrays: Arrays, arguments: Sequence[Any]) -> list[Any]:
        """For a caller whose own guards have checked the arguments."""
        return self._executable.run(arrays, arguments, self._signature.measure(arguments))


def compile(source: ModuleOp | str | os.PathLike[str] | ExportedProgram, /, **options: Any) -> Program:
    """Compile a module, IR text from any point of the pipeline, an exported program, or a file of either.

    A module is left as it is. The options are the fields of `toroid.options.Options`.
    """
    chosen = Options.of(options)
    if isinstance(source, ModuleOp):
        verify(source)
        module = source.clone()
    elif isinstance(source, str):
        module = text.parse(source)
    elif isinstance(source, os.PathLike) and Path(source).suffix != ".pt2":
        module = text.parse_file(Path(source))
    elif isinstance(source, os.PathLike) or type(source).__name__ == "ExportedProgram":
        from toroid.frontends.pytorch.exported import from_exported, load_exported

        module = from_exported(load_exported(Path(source)) if isinstance(source, os.PathLike) else source)
    else:
        raise TypeError(f"expected a module, IR text or a path, got {type(source).__name__}")
    if chosen.target is not None or chosen.pipeline is not None or Entry(module).device is not None:
        return build(module, chosen)
    program = build(module.clone(), chosen)
    program._for_gpu = cache(lambda: build(module.clone(), chosen.on("cuda")))
    return program


def build(module: ModuleOp, options: Options) -> Program:
    """Compile a verified module, in place."""
    options = options.on(Entry(module).device)
    if options.target == "triton":
        require_triton()
    _report_externs(module, options)
    if options.freeze:
        Entry(module).freeze()
    listener = partial(remarks.warning, "%s") if options.remarks else None
    context, dump = PassContext(options.choices, listener), _dumper(module)
    dump("input")
    pipeline.run(options.passes(), context, module, lambda each: dump(each.name))
    verify(module)
    if options.target == "triton":
        program = Program(module, TritonExecutable(module))
        dump("triton", program.source)
        return program
    # Choices for another machine only shape the tiles: the code must run on this one.
    executable = Interpreter(module) if options.target == "interp" else NativeExecutable(module, Target.named("host"))
    return Program(module, executable)


def fall_back(what: str, at: Any, options: Options) -> None:
    """Say that ATen will run something, or refuse."""
    if options.fallback == "error":
        raise CompileError(f'{what}, and fallback="error" forbids running it through ATen', at)
    position = position_of(at)
    remarks.warning("%s: remark: %s; it runs through ATen", "toroid" if position is None else describe(position), what)


def _report_externs(module: ModuleOp, options: Options) -> None:
    externs = [op for each in all_programs(module) for op in Entry(each).block.ops if isinstance(op, ExternBase)]
    seen = set()
    for op in externs:
        if (name := op.template.name) not in seen:
            seen.add(name)
            fall_back(f"Toroid does not compile {name}", op, options)


def _dumper(module: ModuleOp) -> Callable[..., None]:
    """Saves each stage, if TOROID_DUMP_DIR is set."""
    root = os.environ.get("TOROID_DUMP_DIR")
    if not root:
        return lambda *_: None
    Path(root).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"graph{len(os.listdir(root)):03}-", dir=root))

    def dump(stage: str, python: str | None = None) -> None:
        name = "".join(c if c.isalnum() else "-" for c in stage)
        path = folder / f"{len(os.listdir(folder)):02}-{name}.{'py' if python else 'mlir'}"
        path.write_text(python or text.to_text(module), encoding="utf-8")

    return dump
