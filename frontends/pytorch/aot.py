"""Split what Dynamo captured into forward and backward graphs of ATen operators, with AOTAutograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

Boxed = Callable[[list[Any]], Sequence[Any]]
"""Takes its inputs as one list."""


@dataclass(frozen=True)
class Circumstances:
    guarded: bool
    """Whether Dynamo's guards cover the graph's inputs."""
    may_guard: bool
    """Whether new guards will still be checked."""
    donated: Sequence[int]
    """The inputs that nobody else reads again: tensors saved for a backward graph that runs only once."""


GraphCompiler = Callable[[GraphModule, Circumstances], Boxed]


def compile_with_autograd(module: GraphModule, example_inputs: Sequence[Any], compile_graph: GraphCompiler) -> Any:
    tracing = True

    def compiler(guarded: bool) -> Callable[..., Boxed]:
        def compile_one(graph: GraphModule, _: Sequence[Any]) -> Boxed:
            metadata = getattr(TracingContext.try_get(), "fw_metadata", None)
            donated = () if guarded else getattr(metadata, "bw_donated_idxs", None) or ()
            compiled = compile_graph(graph, Circumstances(guarded, tracing, donated))
            compiled._boxed_call = True  # type: ignore[attr-defined]
            return compiled

        return compile_one

    backend = aot_autograd(
        fw_compiler=compiler(guarded=True),
        bw_compiler=compiler(guarded=False),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    try:
        return backend(module, example_inputs)
    finally:
        tracing = False  # a backward graph may be compiled at its first use, long after the guards were made
