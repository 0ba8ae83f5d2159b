"""Compile each program's Triton kernels for a GPU, without needing one, and list their registers and spills.

    python benchmarks/registers.py [--each] [--suites FILE] [PROGRAM_OR_SUITE ...]

It also checks that each aligned, contiguous load is made 128 bits at a time. A load counts as such if a lane of its
tile has stride one, all else in its address and its masks steps by whole 16 bytes, and the tile has 16 bytes for
every thread. The exit status is 1 if a kernel spills, or if such a load is narrower.
"""

import argparse
import logging
import math
import re
import sys

import torch
from suites import add_arguments, chosen_programs, graphs_of

import toroid
from toroid.backends.triton.printing.module import PythonModule
from toroid.backends.triton.runtime.offline import compile_offline
from toroid.dialects import kernel
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import Expr

WIDE = re.compile(r"ld\.global\S*\.(v4\.b32|v2\.b64|v8\.b16)|cp\.async\.c[ag]\S* .*, 0x10")


def is_contiguous(load, threads):
    group = 16 // dtype_of(load.result).size
    for lane, width in zip(kernel.LANES, reversed(load.shape), strict=False):
        exprs = [load.offset.data - lane, *(c + 1 + lane for c in load.conditions.data if lane in c.names)]
        whole = all(lane not in expr.names and expr % group == Expr.of(0) for expr in exprs)
        if whole and width >= group and math.prod(load.shape) >= group * threads:
            return True
    return False


def load_widths(function, binary, source, gpu):
    """For each aligned, contiguous load, whether the PTX for its line has only 128-bit loads."""
    lines = source.splitlines()
    start = next(at for at, line in enumerate(lines) if line.startswith(f"def {binary.name}("))
    numbers = (at + 1 for at in range(start, len(lines)) if "tl.load(" in lines[at])
    instructions, number, settled = {}, None, None
    for line in binary.assembly.splitlines():
        if "inline asm" in line:  # within it, only the first line number is true
            settled = False if "begin" in line else None
        elif (found := re.match(r"\s*\.loc\s+1 (\d+)", line)) and not settled:
            number, settled = int(found[1]), settled is False or None
        elif re.search(r"ld\.global|cp\.async\.c[ag]", line):
            instructions.setdefault(number, []).append(line)
    loads = zip((op for op in function.walk() if isinstance(op, kernel.LoadOp)), numbers, strict=False)
    threads = function.warps.data * gpu.warp_size
    return [all(map(WIDE.search, instructions.get(at, [""]))) for op, at in loads if is_contiguous(op, threads)]


def measure(function, args, gpu):
    """For each kernel: its name, registers, bytes spilled, and whether each contiguous load is wide."""
    for graph, _ in graphs_of(function, args):
        module = PythonModule(toroid.compile(graph, target="triton", choices=toroid.Choices(gpu=gpu)).module)
        for launchable, binary in zip(module.kernels.values(), compile_offline(module, gpu), strict=True):
            yield binary.name, *binary.resources(), load_widths(launchable.functions[0], binary, module.source, gpu)


def row(name, kernels):
    widths = [wide for *_, each in kernels for wide in each]
    registers, spills = max((k[1] for k in kernels), default=0), sum(k[2] for k in kernels)
    print(f"| {name} | {len(kernels)} | {registers} | {spills} | {sum(widths)} of {len(widths)} |", flush=True)
    return not spills and all(widths)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--gpu", default="sm_90", choices=["sm_80", "sm_90"])
    parser.add_argument("--each", action="store_true", help="a row for each kernel too")
    options, programs = parser.parse_args(), chosen_programs(parser, default=["kernels", "models"])
    logging.getLogger("toroid").setLevel(logging.ERROR)
    print("| Program | Kernels | Most registers | Bytes spilled | 128-bit loads |\n|---|--:|--:|--:|--:|")
    everything = []
    for name, factory in programs.items():
        torch.manual_seed(0)
        kernels = list(measure(*factory(), toroid.Gpu.named(options.gpu)))
        for each in kernels if options.each else ():
            row(f"`{name}`: `{each[0]}`", [each])
        row(f"`{name}`", kernels)
        everything += kernels
    return int(not row("All", everything))


if __name__ == "__main__":
    sys.exit(main())
