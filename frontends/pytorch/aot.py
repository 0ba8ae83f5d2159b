"""Split what Dynamo captured into forward and backward graphs of ATen operators, with AOTAutograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule

Boxed = Callable[[list[Any]], Sequence[Any]]
"""Takes its inputs as one list."""

GraphCompiler = Callable[[GraphModule, bool, bool], Boxed]
"""Takes a graph, whether Dynamo's guards cover its inputs, and whether new guards will still be checked."""


def compile_with_autograd(module: GraphModule, example_inputs: Sequence[Any], compile_graph: GraphCompiler) -> Any:
    tracing = True

    def compiler(guarded: bool) -> Callable[..., Boxed]:
        def compile_one(graph: GraphModule, _: Sequence[Any]) -> Boxed:
            compiled = compile_graph(graph, guarded, tracing)
            compiled._boxed_call = True  # type: ignore[attr-defined]
            return compiled

        return compile_one

    backend = aot_autograd(
        fw_compiler=compiler(guarded=True),
        bw_compiler=compiler(guarded=False),
        partition_fn=default_partition,
        keep_inference_input_mutations=True,
    )
    try:
        return backend(module, example_inputs)
    finally:
        tracing = False  # a backward graph may be compiled at its first use, long after the guards were made
