"""Write the graphs of the benchmark programs as IR text, for `replay.py`.

    python benchmarks/make_corpus.py [--suites FILE] [-o FOLDER] [PROGRAM_OR_SUITE ...]

A kernel is written with fixed and with symbolic sizes, and a model with plain and with frozen weights.
"""

import argparse
from pathlib import Path

import torch
from suites import add_arguments, chosen_programs, graphs_of

from toroid.dialects.core.entry import Entry
from toroid.dialects.io import weights
from toroid.dialects.io.text import to_text


def variants(function, args):
    for at, (module, arguments) in enumerate(graphs_of(function, args)):
        yield "_backward" if at else "", module
        parameters = [at for at, x in enumerate(arguments) if isinstance(x, torch.nn.Parameter)]
        if parameters and not torch.is_grad_enabled():
            Entry(frozen := module.clone()).freeze(parameters)
            yield "_frozen", frozen
    if not isinstance(function, torch.nn.Module):
        yield "_symbolic", graphs_of(function, args, dynamic=True)[0][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).with_name("corpus"), metavar="FOLDER")
    add_arguments(parser)
    programs, folder = chosen_programs(parser, ["kernels", "models", "training"]), parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)
    for name, program in programs.items():
        for suffix, module in variants(*program()):
            weights.write_file(module, folder / f"{name}{suffix}.safetensors")
            (folder / f"{name}{suffix}.mlir").write_text(to_text(module), encoding="utf-8")


if __name__ == "__main__":
    main()
