"""Time Toroid against eager PyTorch and Inductor, and print a Markdown table.

    python benchmarks/race.py [--device cuda] [PROGRAM ...]

The contestants take turns in one process, so that a noisy machine slows them all alike. Inductor needs a C++
compiler. Run nothing else meanwhile.
"""

import argparse
import os
import statistics
import tempfile
import time

import torch
from programs import PROGRAMS

TURNS = 5
TURN_SECONDS = 0.15


def one_call(function, args):
    start = time.perf_counter()
    if function(*args).is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def one_turn(function, args):
    times = []
    while len(times) < 4 or sum(times) < TURN_SECONDS:
        times.append(one_call(function, args))
    return statistics.median(times[1:])


def contestants(function, device):
    fallback = "error" if device == "cpu" else "allow"  # on a GPU, attention is ATen's
    torch.compiler.reset()
    return {
        "toroid": torch.compile(function, backend="toroid", fullgraph=True, options={"fallback": fallback}),
        "inductor": torch.compile(function, fullgraph=True),
        "eager": function,
    }


def race(name, device):
    """The seconds of each contestant's first call, and of its later calls."""
    torch.manual_seed(0)
    function, *args = PROGRAMS[name]()
    args = [x.to(device) for x in args]
    entrants = contestants(function, device)
    first = {label: one_call(each, args) for label, each in entrants.items()}
    expected = function(*args)
    tolerance = 1e-4 if expected.dtype is torch.float32 else 2e-2
    atol = tolerance * expected.abs().max().item()
    torch.testing.assert_close(entrants["toroid"](*args), expected, rtol=tolerance, atol=atol)
    turns = [{label: one_turn(each, args) for label, each in entrants.items()} for _ in range(TURNS)]
    return first, {label: statistics.median(turn[label] for turn in turns) for label in entrants}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = parser.parse_args()
    names = options.names or list(PROGRAMS)
    if unknown := set(names) - set(PROGRAMS):
        parser.error(f"unknown program {min(unknown)}")
    for each in contestants(lambda x: x + 1, options.device).values():  # one-off set-up belongs to no program
        each(torch.ones(1, device=options.device))
    print("| Program | Toroid, ms | Against eager | Against Inductor | First call against Inductor |")
    print("|---|--:|--:|--:|--:|")
    rows = []
    for name in names:
        first, later = race(name, options.device)
        rows.append(
            [later["eager"] / later["toroid"], later["inductor"] / later["toroid"], first["inductor"] / first["toroid"]]
        )
        print(f"| `{name}` | {1e3 * later['toroid']:.3g} | {' | '.join(f'{r:.2f}x' for r in rows[-1])} |", flush=True)
    means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
    print(f"| Geometric mean | | {' | '.join(f'{mean:.2f}x' for mean in means)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = empty_cache
        os.environ["TOROID_CACHE_DIR"] = empty_cache
        main()
