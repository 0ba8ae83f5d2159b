"""Run one seed, and write the files of a failure."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from toroid.backends.runtime.arrays import torch_arrays
from toroid.running import rare_collections, write_module
from toroid.tools.fuzz.judge import Trial, Unfit, imported, judge
from toroid.tools.fuzz.programs import random_program
from toroid.tools.fuzz.shrink import shrunk


def verdict(seed: int, options: Mapping[str, Any], folder: Path, device: str, has_schedule: bool) -> tuple[str, str]:
    """`passed`, `unfit` or `failed`, and what to say of it."""
    program, trial = random_program(seed), Trial.drawn(seed, options, device, has_schedule=has_schedule)
    with rare_collections():
        try:
            failure = judge(program, trial)
        except Unfit as reason:
            return "unfit", str(reason)
        if failure is None:
            return "passed", ""
        program, trial, failure = shrunk(program, trial, failure)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{seed}-{name}.npy" for name in program.inputs]
    for path, tensor in zip(paths, program.inputs.values(), strict=True):
        np.save(path, torch_arrays().to_numpy(tensor))
    how = f"by {trial.route}, with {trial.machine} choices" + (", with gradients" if program.has_gradients else "")
    how += f", under random-schedule{{seed={seed}}}" if trial.has_schedule else ""
    arguments = (f"{name}: {x.dtype}{list(x.shape)} strides {list(x.stride())}" for name, x in program.inputs.items())
    story = [*failure.message.splitlines(), f"Compiled {how}.", *arguments, *program.source.splitlines()]
    heading = "".join(f"// {line}\n" for line in story)
    (path := folder / f"{seed}.mlir").write_text(heading, encoding="utf-8")
    with suppress(Exception):  # the import may be what fails
        write_module(imported(program), path, heading)
    return "failed", f"{story[0]}; see {path}"
