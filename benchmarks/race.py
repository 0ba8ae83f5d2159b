"""Time Toroid against eager PyTorch and Inductor, and print a Markdown table.

    python benchmarks/race.py [--device cuda] [--freeze] [--suites FILE] [PROGRAM_OR_SUITE ...]

The suites are `kernels`, which is the default, `models` and `training`. A call of a training program includes its
backward pass. The contestants take turns in one process, so that a noisy machine slows them all alike. Inductor needs
a C++ compiler. Run nothing else meanwhile.
"""

import argparse
import os
import statistics
import tempfile
import time

import torch
import torch._inductor.config
from suites import add_arguments, chosen_programs

TURNS = 5
TURN_SECONDS = 0.15


def main_result(function, args):
    result = function(*args)
    return result if isinstance(result, torch.Tensor) else result[0]


def one_call(function, args):
    start = time.perf_counter()
    result = main_result(function, args)
    if result.requires_grad:
        result.backward()
    if result.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def one_turn(function, args):
    times = []
    while len(times) < 4 or sum(times) < TURN_SECONDS:
        times.append(one_call(function, args))
    return statistics.median(times[1:])


def contestants(function, device, freeze, target):
    fallback = "error" if device == "cpu" else "allow"  # on a GPU, attention is ATen's
    options = {"fallback": fallback, "freeze": freeze, "target": target}
    torch.compiler.reset()
    return {
        "toroid": torch.compile(function, backend="toroid", fullgraph=True, options=options),
        "inductor": torch.compile(function, fullgraph=True, options={"freezing": freeze}),
        "eager": function,
    }


def warm_up(device, target=None):
    """One-off set-up is no program's."""
    for each in contestants(lambda x: x + 1, device, False, target).values():
        each(torch.ones(1, device=device))


def ratios(first, later):
    return [later["eager"] / later["toroid"], later["inductor"] / later["toroid"], first["inductor"] / first["toroid"]]


def row(name, first, later):
    return f"| `{name}` | {1e3 * later['toroid']:.3g} | {' | '.join(f'{r:.2f}x' for r in ratios(first, later))} |"


def race(program, device, freeze, target=None):
    """The seconds of each contestant's first call, and of its later calls."""
    torch.manual_seed(0)
    function, args = program()
    function = function.to(device) if isinstance(function, torch.nn.Module) else function
    args = [x.to(device) for x in args]
    entrants = contestants(function, device, freeze, target)
    first = {}
    for label, each in entrants.items():
        with torch._inductor.config.patch(freezing=freeze and label == "inductor"):  # Dynamo reads this as it traces
            first[label] = one_call(each, args)
    expected = main_result(function, args)
    tolerance = 1e-4 if expected.dtype is torch.float32 else 2e-2
    atol = tolerance * expected.abs().max().item()
    torch.testing.assert_close(main_result(entrants["toroid"], args), expected, rtol=tolerance, atol=atol)
    turns = [{label: one_turn(each, args) for label, each in entrants.items()} for _ in range(TURNS)]
    return first, {label: statistics.median(turn[label] for turn in turns) for label in entrants}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--freeze", action="store_true", help="let both compilers treat the weights as constants")
    add_arguments(parser)
    programs, options = chosen_programs(parser, ["kernels"]), parser.parse_args()
    warm_up(options.device)
    print("| Program | Toroid, ms | Against eager | Against Inductor | First call against Inductor |")
    print("|---|--:|--:|--:|--:|")
    rows = []
    for name, program in programs.items():
        first, later = race(program, options.device, options.freeze)
        rows.append(ratios(first, later))
        print(row(name, first, later), flush=True)
    means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
    print(f"| Geometric mean | | {' | '.join(f'{mean:.2f}x' for mean in means)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = empty_cache
        os.environ["TOROID_CACHE_DIR"] = empty_cache
        main()
