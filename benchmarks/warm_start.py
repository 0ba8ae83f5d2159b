"""Toroid's own share of the first call, in a process with an empty cache and in one after it.

    python benchmarks/warm_start.py [--suites FILE] [PROGRAM_OR_SUITE ...]

That is the time from each traced graph to its callable. Importing Toroid, and PyTorch's tracing, are left out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import torch
from suites import add_arguments, chosen_programs

from toroid import torch_backend


def measure(factory):
    spent, compile_graph = [], torch_backend._compile_graph

    def timed(*args):
        start = time.perf_counter()
        compiled = compile_graph(*args)
        spent.append(time.perf_counter() - start)
        return compiled

    torch_backend._compile_graph = timed
    function, args = factory()
    torch.compile(function, backend="toroid", dynamic=False)(*args)
    print(sum(spent))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    programs, child = chosen_programs(parser, default=["layer_norm", "bert", "resnet"]), parser.parse_args().child
    if child:
        return measure(programs[child])
    print("| Program | Cold, s | Warm, s | Share |\n|---|--:|--:|--:|")
    for name in programs:
        with tempfile.TemporaryDirectory() as empty:
            command, environment = (
                [sys.executable, *sys.argv, "--child", name],
                {**os.environ, "TOROID_CACHE_DIR": empty},
            )
            cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
        print(f"| `{name}` | {cold:.2f} | {warm:.3f} | {warm / cold:.0%} |", flush=True)
    return None


if __name__ == "__main__":
    main()
