"""`toroid-opt`: read IR, run passes on it, and print IR or code."""

from __future__ import annotations

import argparse
import importlib.util
import inspect
import re
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.xdsl_opt_main import xDSLOptMain

from toroid.dialects.entry import Entry
from toroid.dialects.errors import CompileError, source_location
from toroid.dialects.memory_plan import MemoryPlan
from toroid.dialects.subprograms import all_programs
from toroid.dialects.target import GPUS, MACHINES, Gpu, Target
from toroid.dialects.text import is_blank, parse, to_text
from toroid.dialects.verify import verify
from toroid.passes.choices import Choices
from toroid.passes.context import PassContext
from toroid.passes.pipeline import PASSES, PIPELINES, resolve, run
from toroid.tools.common import UsageError, exit_status, read_source, refuse
from toroid.tools.expectations import mismatches

_SEPARATOR = "// -----"


class ToroidOpt(xDSLOptMain):
    _started: float

    def register_all_dialects(self) -> None:
        """`setup_pipeline` makes the context, once it knows the machine."""

    def register_all_frontends(self) -> None:
        """Input is always IR text."""

    def register_all_passes(self) -> None:
        self.known_passes = dict(PASSES)

    def register_all_targets(self) -> None:
        self.available_targets.update(
            mlir=self._emit_mlir,
            llvm=self._emit_llvm,
            asm=self._emit_llvm,
            triton=self._emit_triton,
            memory=self._emit_memory,
        )

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        add = arg_parser.add_argument
        add("input_file", nargs="?", metavar="FILE", help="IR text; standard input by default")
        add("-p", "--passes", default="", metavar="PASS,PASS", help="passes and named pipelines to run")
        add("-t", "--target", default="mlir", choices=list(self.available_targets), help="what to print")
        add("-o", "--output-file", metavar="FILE", help="written only if everything succeeds")
        add("--machine", default="host", choices=["host", *MACHINES], help="the CPU to tile and generate for")
        add("--gpu", default="sm_90", choices=list(GPUS), help="the GPU to tile for (default: sm_90)")
        add("--load", action="append", default=[], metavar="FILE.py", help="register the passes in a file")
        add("--list-passes", action="store_true", help="list the passes and pipelines, and exit")
        add("--print-pipeline", metavar="NAME", help="print a pipeline as a line that -p accepts, and exit")
        add("--split-input-file", action="store_true", help=f"treat the parts between '{_SEPARATOR}' lines apart")
        add("--print-between-passes", action="store_true", help="print the IR between passes")
        add("--remarks", action="store_true", help="say on standard error what fused, and why the rest did not")
        add("--time-passes", action="store_true", help="print each pass's time to standard error")
        add("--verify-diagnostics", action="store_true", help="succeed if errors match expected-error comments")
        add("--print-debuginfo", action="store_true", help="print each op's source location")
        add("--print-op-generic", action="store_true", help="print ops in MLIR's generic form")
        add("--version", action="version", version=f"toroid {version('toroid')}")
        arg_parser.set_defaults(
            frontend=None, allow_unregistered_dialect=False, disable_verify=False, syntax_highlight=False
        )
        arg_parser.error = refuse  # type: ignore[method-assign]

    def setup_pipeline(self) -> None:
        self.machine = Target.named(self.args.machine)
        listener = partial(print, file=sys.stderr) if self.args.remarks else None
        self.ctx = self._context = PassContext(Choices(self.machine, Gpu.named(self.args.gpu)), listener)
        for path in self.args.load:
            self.known_passes.update((each.name, each) for each in _passes_in(Path(path)))
        try:
            passes = resolve(self.args.print_pipeline or self.args.passes, self.known_passes)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.pipeline = PassPipeline(tuple(passes))

    def apply_passes(self, prog: ModuleOp) -> bool:
        passes = self.pipeline.passes
        for previous, following in zip((None, *passes), (*passes, None), strict=True):
            self._between_passes(previous, prog, following)
            run([following] if following else [], self._context, prog)
        return True

    def _between_passes(self, previous: ModulePass | None, module: ModuleOp, following: ModulePass | None) -> None:
        if previous is not None:
            if self.args.time_passes:
                print(f"{1000 * (time.perf_counter() - self._started):9.2f} ms  {previous.name}", file=sys.stderr)
            try:
                verify(module)
            except CompileError as error:
                error.message += f" (after the pass {previous.name})"
                raise
            if self.args.print_between_passes and following is not None:
                print(f"// IR after {previous.name}:\n{to_text(module, locations=self.args.print_debuginfo)}")
        self._started = time.perf_counter()

    def main(self) -> int:
        if self.args.list_passes:
            for name, each in self.known_passes.items():
                print(f"{name:20}{(inspect.getdoc(each) or '').splitlines()[0]}")
            for name in PIPELINES:
                print(f"{name:20}A pipeline; see --print-pipeline {name}.")
            return 0
        if self.args.print_pipeline:
            print(",".join(map(str, self.pipeline.passes)))
            return 0
        name, text = read_source(self.args.input_file)
        outputs, complaints = [], []
        for first_line, chunk in _chunks(text) if self.args.split_input_file else [(1, text)]:
            failure = None
            try:
                module = parse(chunk, name, first_line=first_line, context=self.ctx)
                self.apply_passes(module)
                outputs.append(self.output_resulting_program(module))
            except CompileError as error:
                error.position = error.position or source_location(name, first_line, 1)
                error.quote(name, text)
                failure = error
            if self.args.verify_diagnostics:
                complaints += mismatches(name, chunk, first_line, failure)
            elif failure is not None:
                complaints.append(str(failure))
        output = f"{_SEPARATOR}\n".join(outputs)
        if self.args.output_file in (None, "-"):
            sys.stdout.write(output)
        elif not complaints:
            Path(self.args.output_file).write_text(output, encoding="utf-8")
        sys.stderr.writelines(f"{complaint}\n" for complaint in complaints)
        return int(bool(complaints))

    def _emit_mlir(self, module: ModuleOp, output: IO[str]) -> None:
        output.write(to_text(module, locations=self.args.print_debuginfo, generic=self.args.print_op_generic))

    def _emit_llvm(self, module: ModuleOp, output: IO[str]) -> None:
        from toroid.backends.llvm.compiler import to_assembly
        from toroid.backends.llvm.program import HostProgram, print_module

        for program in all_programs(module):
            text = print_module(HostProgram(program), self.machine)
            output.write(to_assembly(text, self.machine) if self.args.target == "asm" else text)

    def _emit_memory(self, module: ModuleOp, output: IO[str]) -> None:
        output.writelines(str(MemoryPlan(Entry(program))) for program in all_programs(module))

    def _emit_triton(self, module: ModuleOp, output: IO[str]) -> None:
        from toroid.backends.triton.module import PythonModule

        output.write(PythonModule(module).source)


def _chunks(text: str) -> Iterator[tuple[int, str]]:
    """Each part that holds more than comments, and the line that it starts on."""
    line = 1
    for chunk in re.split(rf"(?m)^[ \t]*{_SEPARATOR}+[ \t]*$", text):
        if not is_blank(chunk):
            yield line, chunk
        line += chunk.count("\n")


def _passes_in(path: Path) -> list[type[ModulePass]]:
    spec = importlib.util.spec_from_file_location(f"toroid_loaded_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path}: --load takes a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except OSError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        raise UsageError(f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from None
    classes = [each for each in vars(module).values() if inspect.isclass(each) and each.__module__ == spec.name]
    passes = [each for each in classes if issubclass(each, ModulePass) and hasattr(each, "name")]
    if not passes:
        raise UsageError(f"{path} defines no ModulePass with a name")
    return passes


def main(argv: Sequence[str] | None = None) -> int:
    description = "Read Toroid IR, run passes on it, and print IR or code."
    return exit_status("toroid-opt", lambda: ToroidOpt(description, argv).main())


if __name__ == "__main__":
    sys.exit(main())
