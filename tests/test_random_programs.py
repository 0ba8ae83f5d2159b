"""Random programs against eager: on both targets, in the interpreter part-way down, and with symbolic sizes."""

import pytest

import toroid
from support import MACHINES, assert_agrees, check, checked_pipeline, tiled_for
from support.programs import ErraticChoices, random_program
from toroid.passes.pipeline import CPU, TRITON


def pipeline_for(seed, passes=CPU):
    """Reading the text back after every pass takes longer than all the rest."""
    return passes if seed % 4 else checked_pipeline(passes)


@pytest.mark.parametrize("seed", range(60))
def test_fixed_sizes(seed):
    program = random_program(seed)
    module, choices = toroid.from_torch(program.function, program.args), tiled_for(MACHINES[seed % 3])
    native = toroid.compile(module, choices=choices, fallback="error", pipeline=pipeline_for(seed))
    assert_agrees(native, program.function, program.args, exact=True)
    partial = CPU[: seed % (len(CPU) + 1)]
    interpreted = toroid.compile(module, choices=choices, target="interp", pipeline=partial)
    assert_agrees(interpreted, program.function, program.args, exact=True)


@pytest.mark.parametrize("seed", [*range(2000, 2060), 20863, 21334])
def test_any_choices(seed, monkeypatch):
    monkeypatch.setattr("toroid.passes.kernel.inner_loop._SUM_BLOCK", 4)
    program = random_program(seed)
    module = toroid.from_torch(program.function, program.args)
    assert_agrees(toroid.compile(module, choices=ErraticChoices(seed)), program.function, program.args, exact=True)


@pytest.mark.parametrize("seed", range(1000, 1020))
def test_symbolic_sizes(seed):
    program = random_program(seed)
    options = {"choices": tiled_for(MACHINES[seed % 3]), "pipeline": pipeline_for(seed)}
    check(program.function, *program.args, exact=True, dynamic=True, **options)


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("seed", range(3001, 3021))
def test_triton(seed):
    program = random_program(seed)
    options = {"choices": ErraticChoices(seed) if seed % 3 else None, "pipeline": pipeline_for(seed, TRITON)}
    check(program.function, *program.args, exact=True, dynamic=seed % 5 == 0, **options)
