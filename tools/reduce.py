"""`toroid-reduce`: shrink a module on which a pass fails, and write it as a lit test.

It starts from the IR just before that pass. Ops of `main` are dropped by delta debugging: what a dropped op made
becomes an argument. Then results of nests are dropped, and the ops inside are bypassed or made constant, one at a time.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from toroid.debug.checking import Checker
from toroid.dialects import elem, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import BoundsError, CompileError, DivisionError, SizeError
from toroid.dialects.core.types import BufferType, TileType, dtype_of
from toroid.dialects.io import weights
from toroid.dialects.io.text import to_text
from toroid.dialects.io.verify import verify
from toroid.passes.extract import extracted
from toroid.passes.loop.fusion_rewrite import tidy
from toroid.passes.rewriting import erase, erase_unused, insert_before, is_used
from toroid.progress import Progress
from toroid.running import PassFailure, apply, rare_collections
from toroid.tools.common import (
    Parser,
    Setup,
    UsageError,
    example_arguments,
    exit_status,
    read_source,
    refuse_to_overwrite,
    write_output,
)

_SMALL_ENOUGH = 10


@dataclass(frozen=True)
class Case:
    module: ModuleOp
    passes: Sequence[ModulePass]
    failure: CompileError
    kind: str


def _ops(module: ModuleOp) -> list[Operation]:
    return list(Entry(module).block.ops)[:-1]


def size_of(module: ModuleOp) -> int:
    return sum(1 for op in _ops(module) for _ in op.walk())


class Reducer:
    def __init__(self, setup: Setup, args: argparse.Namespace, progress: Progress) -> None:
        self.setup, self.args, self.progress = setup, args, progress

    def failing(self, original: ModuleOp, passes: Sequence[ModulePass], *, runs: bool = True) -> Case | None:
        """The failure, with the last IR before it that is on tensors, and the passes from there."""
        module, start, first = original.clone(), original, 0
        sizes = [pair for pair in self.args.size if pair[0] in Entry(module).argument_sizes]
        inputs = argparse.Namespace(size=sizes, seed=self.args.seed)
        checker = Checker(module, example_arguments(module, inputs)) if runs else None
        for at, each in enumerate(passes):
            if at and not any(isinstance(t, BufferType) for op in module.walk() for t in op.result_types):
                start, first = module.clone(), at
            try:
                apply(each, self.setup.context, module, verified=True)
                if checker is not None:
                    checker(each, module)
            except CompileError as error:
                kind = error.kind if isinstance(error, PassFailure) else re.sub(r"\d+", "", error.message)
                return Case(start, passes[first : at + 1], error, kind)
        return None

    def _still(self, case: Case, smaller: ModuleOp) -> Case | None:
        try:
            verify(smaller)
            found = self.failing(smaller, case.passes, runs=case.kind == "wrong")
        except (CompileError, BoundsError, DivisionError, SizeError, UsageError):  # it is no fair test any more
            return None
        if found is None or found.kind != case.kind or found.passes[-1] is not case.passes[-1]:
            return None
        self.progress.show(f"reduced to {size_of(smaller)} ops")
        return replace(case, module=smaller, failure=found.failure)

    def smallest(self, original: ModuleOp, case: Case) -> Case:
        """Large nests are hard to take apart, so it may pay to shrink the program that they came from first."""
        if size_of((best := self.reduced(case)).module) <= _SMALL_ENOUGH or case.module is original:
            return best
        passes = self.setup.passes[: 1 + next(at for at, x in enumerate(self.setup.passes) if x is case.passes[-1])]
        other = self.failing(self.reduced(replace(case, module=original, passes=passes)).module, passes)
        return best if other is None else min(best, self.reduced(other), key=lambda each: size_of(each.module))

    def reduced(self, case: Case) -> Case:
        for candidates in (_with_fewer_ops, _with_fewer_results, _with_simpler_nests):
            while smaller := next(filter(None, (self._still(case, each) for each in candidates(case.module))), None):
                case = smaller
        return case


def _with_fewer_ops(module: ModuleOp) -> Iterator[ModuleOp]:
    """Each stretch of the ops alone, and all but each stretch, for ever shorter ones."""
    entry, ops, length = Entry(module), _ops(module), len(_ops(module))
    while length > 1:
        length = -(-length // 2)
        stretches = [(at, at + length) for at in range(0, len(ops), length)]
        yield from (extracted(entry, ops[start:stop]) for start, stop in stretches)
        yield from (extracted(entry, ops[:start] + ops[stop:]) for start, stop in stretches if len(stretches) > 2)


def _with_fewer_results(module: ModuleOp) -> Iterator[ModuleOp]:
    """With one result of a nest dropped."""
    for at, value in enumerate(Entry(module).returns.operands):
        if isinstance(nest := value.owner, loop.NestOp) and len(nest.results) > 1 and not nest.updates():
            entry = Entry(copy := module.clone())
            dropped = (kept := list(entry.returns.operands)).pop(at)
            entry.returns.operands = kept
            if not is_used(dropped) and isinstance(dropped.owner, loop.NestOp):
                tidy(dropped.owner, entry)
                yield _without_dead_code(copy)


def _with_simpler_nests(module: ModuleOp) -> Iterator[ModuleOp]:
    """With one scalar replaced by a constant, or by an operand of its op."""
    inner = {each for op in _ops(module) if isinstance(op, loop.NestOp) for each in op.block.walk()}
    for at, op in reversed(list(enumerate(module.walk()))):
        if op not in inner or isinstance(op, elem.ConstantOp):
            continue
        for result in (x for x in op.results if isinstance(x.type, TileType) and is_used(x)):
            for operand in (None, *(index for index, x in enumerate(op.operands) if x.type == result.type)):
                twin = list((copy := module.clone()).walk())[at]
                insert_before(twin, constant := elem.ConstantOp.of(dtype_of(result).convert(2), result.type))
                stand_in = constant.result if operand is None else twin.operands[operand]
                twin.results[result.index].replace_all_uses_with(stand_in)
                yield _without_dead_code(copy)


def _without_dead_code(module: ModuleOp) -> ModuleOp:
    for nest in (op for op in _ops(module) if isinstance(op, loop.NestOp)):
        erase_unused(nest.block)
        for local in [op for op in nest.walk() if isinstance(op, loop.LocalOp)]:
            users = [use.operation for use in local.result.uses]
            for store in users if all(isinstance(op, loop.StoreOp) for op in users) else ():
                erase(store)
        erase_unused(nest.block)
    return extracted(Entry(module), _ops(module))


def lit_test(case: Case, setup: Setup, args: argparse.Namespace) -> str:
    """It fails until the pass is mended."""
    folder = Path(args.output).parent if args.output else Path()
    loaded = {path: f"%S/{os.path.relpath(path, folder)}" for path in setup.extensions.paths}
    words = [*(loaded.get(word, word) for word in setup.flags), "-p", ",".join(map(str, case.passes))]
    if case.kind == "wrong":
        sizes = (f"--size={name}={size}" for name, size in args.size if name in Entry(case.module).argument_sizes)
        words += ["--check-each", *sizes, *[f"--seed={args.seed}"] * bool(args.seed)]
    module = case.module.clone()
    if args.output:
        weights.write_file(module, Path(args.output).with_suffix(".safetensors"))
    said = "".join(f"// {line}\n" for line in case.failure.message.splitlines())
    return f"// RUN: toroid-opt %s {shlex.join(words)}\n\n{said}{to_text(module)}"


def _main(argv: Sequence[str] | None) -> int:
    parser = Parser("toroid-reduce", description="Shrink a module on which a pass fails, and write a lit test.")
    parser.add_argument("file", metavar="FILE", help="IR text, or - for standard input")
    parser.add_pipeline("cpu")
    parser.add_argument("-o", "--output", metavar="FILE", help="standard output by default")
    parser.add_machines()
    parser.add_inputs()
    setup = Setup(args := parser.parse_args(argv))
    refuse_to_overwrite(args.output, [args.file])
    name, text = read_source(args.file)
    with Progress() as progress, rare_collections():
        reducer, module = Reducer(setup, args, progress), setup.parse(text, name)
        if (case := reducer.failing(module, setup.passes)) is None:
            raise UsageError(f"no pass fails on {name}, and none changes its results")
        case = reducer.smallest(module, case)
    write_output(args.output, lit_test(case, setup, args))
    counted = f"from {size_of(module)} ops to {size_of(case.module)}"
    print(f"toroid-reduce: the pass {case.passes[-1].name} fails; reduced {counted}", file=sys.stderr)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("toroid-reduce", lambda: _main(argv))


if __name__ == "__main__":
    sys.exit(main())
