"""Make a failing program as small as it can be while it fails in the same way."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from toroid.tools.fuzz.judge import Failure, Trial, Unfit, judge
from toroid.tools.fuzz.programs import Program, names_in


def shrunk(program: Program, trial: Trial, failure: Failure) -> tuple[Program, Trial, Failure]:
    """The plainest way to compile it is tried first, since that is also the quickest."""
    while True:
        plainer = [replace(trial, route="from_torch"), replace(trial, machine="host")]
        candidates = [(program, each) for each in plainer if each != trial]
        candidates += ((each, trial) for each in _smaller(program))
        for candidate in candidates:
            with suppress(Unfit):
                found = judge(*candidate)
                if found is not None and found.kind == failure.kind:
                    (program, trial), failure = candidate, found
                    break
        else:
            return program, trial, failure


def _smaller(program: Program) -> Iterator[Program]:
    names, values = list(program.lines), program.values()
    if program.has_gradients:
        yield replace(program, has_gradients=False)
    for name in names[:-1]:  # stop there
        yield _without_dead_code(replace(program, lines=_up_to(program, name), outputs=[name]))
    for name in program.outputs if len(program.outputs) > 1 else ():
        yield _without_dead_code(replace(program, outputs=[each for each in program.outputs if each != name]))
    for name in reversed(names[:-1]):  # take its value as an argument
        lines = {each: line for each, line in program.lines.items() if each != name}
        yield _without_dead_code(replace(program, inputs={**program.inputs, name: values[name].clone()}, lines=lines))


def _up_to(program: Program, last: str) -> dict[str, str]:
    return dict(list(program.lines.items())[: list(program.lines).index(last) + 1])


def _without_dead_code(program: Program) -> Program:
    live = set(program.outputs)
    for name, line in reversed(list(program.lines.items())):
        if name in live or re.search(r"\w_\(", line):  # it writes in place
            live |= {name, *names_in(line)}
    inputs = {name: tensor for name, tensor in program.inputs.items() if name in live}
    return replace(program, inputs=inputs, lines={name: line for name, line in program.lines.items() if name in live})
