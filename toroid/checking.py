"""Run the IR after every pass on the same inputs, and name the first pass and value that change the result.

A value is followed through a pass by its name, which xDSL hands on to whatever replaces it.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.backends.interpreter.executable import Interpreter
from toroid.backends.llvm.executable import link, objects_of
from toroid.backends.runtime.arrays import NUMPY, arrays_for
from toroid.backends.runtime.signature import Executable, Signature
from toroid.cache import module_digest
from toroid.compare import difference
from toroid.dialects import graph, kernel
from toroid.dialects.entry import DEVICE, Entry
from toroid.dialects.errors import BoundsError, CompileError, DivisionError, SizeError
from toroid.dialects.target import Target
from toroid.dialects.types import TensorType, format_type, layout_of
from toroid.dialects.verify import is_users
from toroid.passes.context import PassContext
from toroid.passes.host.bufferize import Bufferize
from toroid.running import PassFailure

_MOST_INTERPRETED = 20_000
"""Kernels that touch more elements than this run as native code, since the interpreter takes a tile at a time."""


@dataclass
class Outcome:
    results: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    """By name, in the order of the program."""
    error: Exception | None = None


class Checker:
    """Call it after each pass. It raises `PassFailure` at the first that changes a result."""

    def __init__(self, module: ModuleOp, arguments: Sequence[Any]) -> None:
        """It names the module's values, so the passes must run on the module as it is afterwards."""
        arrays = arrays_for(arguments)
        self.arguments = [arrays.to_numpy(x.cpu()) if hasattr(x, "cpu") else x for x in arguments]
        self._numbers, self._digest = itertools.count(), ""
        self._before: Outcome | None = None
        self._look(module)
        if self._before is not None and self._before.error is not None:
            raise self._before.error

    def __call__(self, culprit: ModulePass, module: ModuleOp) -> None:
        before = self._before
        self._look(module)
        if before is None or (after := self._before) is None or after is before:
            return
        if after.error is not None:
            message = f"after the pass {culprit.name}, the program fails: {after.error}"
            raise PassFailure(message).blaming(culprit, "wrong")
        changes = {name: difference(after.results.get(name), x) for name, x in before.results.items()}
        if (result := next((name for name, each in changes.items() if each.wrong), None)) is not None:
            message = f"the pass {culprit.name} changed {result}: {changes[result]}"
            op, detail = _first_change(module, before, after)
            raise PassFailure(message + detail, op).blaming(culprit, "wrong")

    def _look(self, module: ModuleOp) -> None:
        name_values(module, self._numbers)
        runnable = all(hasattr(op, "evaluate") for op in Entry(module).block.ops if is_users(op))
        if runnable and (digest := module_digest(module)) != self._digest:
            self._digest, self._before = digest, _outcome(module.clone(), self.arguments)


def name_values(module: ModuleOp, numbers: Iterator[int]) -> None:
    """Give each value of `main` a name of its own, and one that no value has had before."""
    block, seen = Entry(module).block, set[str]()
    values = [*block.args, *(result for op in block.ops for result in op.results)]
    taken = {value.name_hint for value in values}
    for value in values:
        if value.name_hint is None or value.name_hint in seen:
            value.name_hint = next(name for number in numbers if (name := f"v{number}") not in taken)
        seen.add(str(value.name_hint))


def _first_change(module: ModuleOp, before: Outcome, after: Outcome) -> tuple[Operation | None, str]:
    for op in Entry(module).block.ops:
        for value in op.results:
            old, new = (each.values.get(str(value.name_hint)) for each in (before, after))
            if old is not None and new is not None and (change := difference(new, old)).wrong:
                named = f"%{value.name_hint} = {op.name} : {format_type(value.type)}"
                return op, f"\nnote: the first value that changed is {named}, where {change}"
    return None, ""


def _outcome(module: ModuleOp, arguments: Sequence[Any]) -> Outcome:
    """It spoils the module."""
    outcome, entry = Outcome(), Entry(module)
    entry.func.attributes.pop(DEVICE, None)

    def observe(value: SSAValue, array: Any) -> None:
        if isinstance(value.type, TensorType) and array is not None and graph.is_complete(value):
            outcome.values[str(value.name_hint)] = array

    signature, count = Signature(entry), len(entry.returns.operands) - len(entry.overwrites)
    spoilt = {*signature.overwritten, *signature.donated}
    given = [_copied(x) if at in spoilt else x for at, x in enumerate(arguments)]
    executable, extra = _native(module) or (Interpreter(module, observe), [])
    conformed, sizes = signature.bind(NUMPY, given)
    try:
        with _same_seed():
            results = executable.run(NUMPY, conformed, sizes)
    except (BoundsError, DivisionError, SizeError, CompileError) as error:
        return Outcome(error=error)
    outcome.values.update(zip(extra, results[count:], strict=True))
    outcome.results = {f"result {at}": result for at, result in enumerate(results[:count])}
    outcome.results |= {f"argument {at}": conformed[at] for at in signature.overwritten}
    return outcome


def _copied(array: Any) -> Any:
    return array.copy(order="K") if isinstance(array, np.ndarray) else array


def _native(module: ModuleOp) -> tuple[Executable, list[str]] | None:
    """If the module has large kernels. It also returns what each call makes, and these are their names."""
    entry = Entry(module := module.clone())
    calls = [op for op in entry.block.ops if isinstance(op, kernel.Invocation)]
    if (
        sum(entry.estimate(layout_of(x).count) for op in calls for x in (*op.operands, *op.results))
        <= _MOST_INTERPRETED
    ):
        return None
    made = [x for op in calls for x in op.results if graph.is_complete(x)]
    entry.returns.operands = [*entry.returns.operands, *made]
    names = [str(x.name_hint) for x in made]
    with suppress(CompileError):  # only a GPU has some ops, and a pass may have left nests
        Bufferize().apply(PassContext(), module)
        return link(module, objects_of(module, Target.named("host"))), names
    return None


@contextmanager
def _same_seed() -> Iterator[None]:
    """And the caller's own random numbers go on as if nothing had run."""
    torch = sys.modules.get("torch")
    state = np.random.get_state() if torch is None else torch.get_rng_state()
    (np.random.seed if torch is None else torch.default_generator.manual_seed)(0)
    try:
        yield
    finally:
        (np.random.set_state if torch is None else torch.set_rng_state)(state)
