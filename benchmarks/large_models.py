"""Measure the memory of a frozen model that is too large to keep packed copies of its weights, and what that costs.

    python benchmarks/large_models.py

The model is a Llama with layers of Llama 2 7B's sizes, and enough of them for 2 GiB. Its peak is the most resident
memory that the process gains, from before the weights exist until it has compiled and run a prompt and a token.
"""

import copy
import importlib
import math
import multiprocessing
import resource
import sys
from functools import partial
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaModel

import toroid
from toroid.tuning.timing import take_turns

sys.path.append(str(Path(__file__).parents[1] / "examples"))
quantise = importlib.import_module("generate").quantise
FORMATS, TOKENS, BYTES = ("f32", "bf16", "int8", "int4"), (1, 16, 40, 128), 2 << 30


class Copies(toroid.Choices):
    def __init__(self, copies):
        super().__init__()
        self.copies = copies

    def copies_weights(self, frozen_bytes):
        return self.copies


def llama(weights, least_bytes=1):
    model = LlamaModel(LlamaConfig(num_hidden_layers=1, vocab_size=256, use_cache=False)).eval()
    model = quantise(model.bfloat16() if weights == "bf16" else model, weights)
    model.config.num_hidden_layers = math.ceil(least_bytes / size_of(model))
    model.layers.extend(copy.deepcopy(model.layers[0]) for _ in range(model.config.num_hidden_layers - 1))
    return model


def size_of(model):
    return sum(tensor.nbytes for tensor in model.state_dict().values())


def step(model, tokens, **options):
    compiled = torch.compile(
        model, backend="toroid", fullgraph=True, dynamic=False, options={"freeze": True, **options}
    )
    return partial(compiled, torch.ones(1, tokens, dtype=torch.long))


def most_resident():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


@torch.no_grad()
def peak(weights):
    before, model = most_resident(), llama(weights, BYTES)
    for tokens in (max(TOKENS), 1):
        step(model, tokens)()
    return (most_resident() - before) / size_of(model)


@torch.no_grad()
def speeds(weights):
    """Of one layer without a copy, against the same with one."""
    model = llama(weights)
    for tokens in TOKENS:
        torch.compiler.reset()
        calls = {copies: step(model, tokens, choices=Copies(copies)) for copies in (False, True)}
        yield take_turns(calls, seconds=0.2).speedup(False, True).ratio


def row(weights):
    return " | ".join([weights, *(f"{ratio:.2f}x" for ratio in (peak(weights), *speeds(weights)))])


def main():
    print("| Weights | Peak over the weights | Speed with 1 token | 16 | 40 | 128 |\n|---|--:|--:|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        for cells in fresh_processes.imap(row, FORMATS):
            print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
