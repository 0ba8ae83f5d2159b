"""Plan the memory of each model, and compare its arena with the lower bound: the largest set of live buffers.

    python benchmarks/arenas.py [--suites FILE] [PROGRAM_OR_SUITE ...]

The last column is the arena that the program would need if it borrowed neither its results nor donated arguments.
The exit status is 1 if an arena is more than a tenth above its bound.
"""

import argparse
import sys

from suites import add_arguments, chosen_programs, graphs_of

from toroid.dialects.core.entry import Entry
from toroid.dialects.host.memory_plan import MemoryPlan
from toroid.passes import pipeline
from toroid.passes.context import PassContext
from toroid.passes.host.reuse_buffers import ReuseBuffers


def plan(module, borrow):
    module = module.clone()
    ReuseBuffers(borrow).apply(PassContext(), module)
    (result := MemoryPlan(Entry(module))).check()
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_arguments(parser)
    programs, worst = chosen_programs(parser, default=["models", "training"]), 0
    print("| Graph | Arena, MiB | Over its bound | Without borrowing, MiB |\n|---|--:|--:|--:|")
    for name, factory in programs.items():
        for suffix, (module, _) in zip(("", ", backward"), graphs_of(*factory()), strict=False):
            pipeline.run([each for each in pipeline.CPU if not isinstance(each, ReuseBuffers)], PassContext(), module)
            own, alone = plan(module, True), plan(module, False)
            worst = max(worst, excess := own.arena_bytes / max(own.lower_bound, 1) - bool(own.lower_bound))
            print(
                f"| `{name}`{suffix} | {own.arena_bytes / 2**20:.2f} | {excess:.1%} | {alone.arena_bytes / 2**20:.2f} |"
            )
    return int(worst > 0.1)


if __name__ == "__main__":
    sys.exit(main())
