"""A seeded minute of `toroid-fuzz`, and the tests of the fuzzer itself."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import toroid
from support import assert_agrees, checked_pipeline, whole_numbers
from toroid.passes.pipeline import CPU, TRITON
from toroid.tools import opt
from toroid.tools.fuzz import main
from toroid.tools.fuzz.choices import ErraticChoices
from toroid.tools.fuzz.judge import Trial, Unfit, imported, judge
from toroid.tools.fuzz.oracle import bounds_of
from toroid.tools.fuzz.programs import Program, random_program

FAULTY = str(Path(__file__).parents[1] / "lit/tools/Inputs/faulty.py")


def assert_all_pass(seeds, trial_for):
    judged = 0
    for seed in seeds:
        program = random_program(seed)
        try:
            failure = judge(program, trial_for(seed))
        except Unfit:
            continue
        assert failure is None, f"seed {seed}: {failure.message}\n{program.source}"
        judged += 1
    assert 2 * judged > len(seeds)


@pytest.mark.parametrize("first", range(0, 160, 10))
def test_on_the_cpu(first, monkeypatch):
    """One program in ten also has its text read back after every pass, which takes longer than all the rest."""
    if first % 20:
        monkeypatch.setattr("toroid.passes.tiling.inner_loop._SUM_BLOCK", 4)
    checked = {"pipeline": checked_pipeline()}
    assert_all_pass(range(first, first + 10), lambda seed: Trial.drawn(seed, checked if seed == first else {}))


@pytest.mark.parametrize(("target", "first"), [("cpu", 2000), ("cpu", 2010), ("interp", 2020)])
def test_under_random_schedules(target, first):
    assert_all_pass(range(first, first + 10), lambda seed: Trial.drawn(seed, {"target": target}, has_schedule=True))


@pytest.mark.parametrize("first", range(1000, 1030, 10))
def test_in_the_interpreter_after_each_pass(first):
    def trial_for(seed):
        options = {"target": "interp", "pipeline": CPU[: seed % (len(CPU) + 1)]}
        return replace(Trial.drawn(seed, options), route="from_torch")

    assert_all_pass(range(first, first + 10), trial_for)


@pytest.mark.parametrize("first", range(3000, 3020, 5))
def test_on_triton(first, interpreted_triton):
    def trial_for(seed):
        return Trial.drawn(seed, {"target": "triton", "pipeline": checked_pipeline(TRITON) if seed == first else None})

    assert_all_pass(range(first, first + 5), trial_for)


def test_a_narrowing_store_of_one_lane():
    def program(x):
        rows = x.to(torch.bfloat16).float()[1:]
        windows = (rows.sum(0) + (rows - rows.amax(-1, keepdim=True)).amin(0)).unfold(0, 3, 1)
        totals = windows.relu().cumsum(1) % 7 % 3
        return totals * totals.sum(2, keepdim=True), windows, x

    args = [whole_numbers(70, 17, 34, dtype=torch.int64)[..., ::2]]
    compiled = toroid.compile(toroid.from_torch(program, args), choices=ErraticChoices(20863))
    assert_agrees(compiled, program, args, exact=True)


def test_a_sort_of_what_a_sort_gave():
    def program(x):
        pooled = torch.nn.functional.avg_pool2d(x.sort(dim=1, stable=True).values, 2, 1, divisor_override=1)
        return pooled.sort(dim=1, stable=True).values

    args = [whole_numbers(3, 48, 3)]
    compiled = toroid.compile(toroid.from_torch(program, args), choices=ErraticChoices(21334))
    assert_agrees(compiled, program, args, exact=True)


def bounds(expression, x):
    return bounds_of(imported(Program({"x": x}, {"y": expression}, ["y"])), [x.numpy()])[0]


def test_bounds_leave_no_room_where_rounding_is_fixed():
    x = torch.randn(64)
    found = bounds("(x * 3).bfloat16().float() + x", x)
    assert found.is_exact.all() and found.holds(((x * 3).bfloat16().float() + x).numpy()).all()
    assert not found.holds((x * 3 + x).numpy()).any()
    special = bounds("x * 0", torch.tensor([-1.0, torch.inf]))
    assert special.holds(np.float32([-0.0, np.nan])).all() and not special.holds(np.float32([0.0, 0.0])).any()


def test_bounds_on_a_sum_admit_any_order_but_no_lost_term():
    x = torch.randn(8, 100) + 3
    found = bounds("x.sum(1)", x)
    assert found.holds(x.flip(1).cumsum(1)[:, -1].numpy()).all() and not found.holds(x[:, 1:].sum(1).numpy()).any()


def test_bounds_let_only_bf16_products_lose_a_subnormal_factor():
    x, lost = torch.tensor([[2.0**-130, 2.0**126]]), np.float32([[0]])
    assert not bounds("x[:, :1] @ x[:, 1:]", x).holds(lost).any()
    found = bounds("(x[:, :1].bfloat16() @ x[:, 1:].bfloat16()).float()", x)
    assert found.holds(lost).all() and found.holds(lost + 1 / 16).all() and not found.holds(lost + 1 / 8).any()


def test_bounds_see_a_dropped_epsilon():
    x = torch.randn(4, 16) / 30
    found = bounds("x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()", x)
    assert not found.holds((x * x.square().mean(-1, keepdim=True).rsqrt()).numpy()).any()


def test_the_command_shrinks_a_failure_to_a_small_file(tmp_path, capsys):
    seed = next(seed for seed in range(100) if " - " in (p := random_program(seed)).source and len(p.lines) > 5)
    flags = ["--load", FAULTY, "-p", "swap-subtractions,cpu"]
    assert main.main([*flags, "--seed", str(seed), "--count", "1", "-o", str(tmp_path)]) == 1
    assert capsys.readouterr().out.endswith("0 passed, 1 failed, 0 skipped\n")
    small = tmp_path / f"{seed}.mlir"
    assert len(re.findall(r"(?m)^//     t\d = ", small.read_text())) == 1
    assert opt.main([str(small), *flags, "--check-each"]) == 1
    assert "the pass swap-subtractions changed" in capsys.readouterr().err


@pytest.mark.usefixtures("triton")
def test_choices_need_not_offer_a_tile_twice():
    def f(x, at):
        return x.index_add(0, at, at)

    args = [torch.arange(8), torch.tensor([1, 5, 1, 2] * 4)]
    for seed in range(4):
        assert_agrees(
            toroid.compile(toroid.from_torch(f, args), target="triton", choices=ErraticChoices(seed)), f, args
        )
