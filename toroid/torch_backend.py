"""The backend that `torch.compile(..., backend="toroid")` finds by entry point."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch.fx import GraphModule

from toroid.backends.runtime.arrays import torch_arrays
from toroid.dialects.entry import Entry
from toroid.dialects.verify import verify
from toroid.driver import build, fall_back
from toroid.frontends.pytorch.aot import Boxed, Circumstances, compile_with_autograd
from toroid.frontends.pytorch.importer import UnsupportedGraph, import_graph
from toroid.options import Options

_MODES: Mapping[str, Mapping[str, bool]] = {
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {"autotune": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
}


def backend(
    module: GraphModule, example_inputs: Sequence[Any], mode: str = "default", options: Mapping[str, Any] | None = None
) -> Any:
    if mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}; the modes are {', '.join(_MODES)}")
    chosen = Options.of({**_MODES[mode], **(options or {})})
    return compile_with_autograd(module, example_inputs, partial(_compile_graph, chosen))


def _compile_graph(options: Options, graph: GraphModule, circumstances: Circumstances) -> Boxed:
    try:
        imported = import_graph(graph, may_guard=circumstances.may_guard, donated=circumstances.donated)
    except UnsupportedGraph as error:
        fall_back(f"Toroid does not compile a graph with {error}", error.location, options)
        return lambda inputs: graph.forward(*inputs)
    if options.freeze:
        fixed = set(circumstances.parameters)
        Entry(imported.module).freeze([at for at, (source, _) in enumerate(imported.inputs) if source in fixed])
    verify(imported.module)
    program, arrays = build(imported.module, options), torch_arrays()
    run = program._run_unchecked if circumstances.guarded else program._run
    sources, constants = imported.inputs, sorted(imported.constants.items())

    def call(inputs: list[Any]) -> list[Any]:
        results = run(arrays, [max(sign * inputs[at], 0) if sign else inputs[at] for at, sign in sources])
        for position, constant in constants:
            results.insert(position, constant)
        return results

    return call
