"""Choose what the forward graph saves for the backward one, and in which layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

aten = torch.ops.aten


def partition(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    """What follows a convolution on a CPU is saved with its channels last, as it is computed and will be read."""
    forward, backward = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    output, images = forward.graph.output_node(), _images(forward.graph)
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    readers = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for at, node in enumerate(results):
        saved = at >= num_fwd_outputs and node in images and results.count(node) == 1 and node.name in readers
        if saved and not any(getattr(each.target, "is_view", False) for each in (node, *node.users)):
            with forward.graph.inserting_before(output):
                results[at] = _moved(node, [0, *range(2, node.meta["val"].dim()), 1])
            _restore(readers[node.name], results[at].meta["val"])
    if images:
        output.args = (tuple(results),)
        forward.recompile()
        backward.recompile()
    return forward, backward


def _images(graph: Graph) -> set[Node]:
    """The convolutions, and the contiguous tensors of their rank that come from them."""
    reached: set[Node] = set()
    images: set[Node] = set()
    for node in graph.nodes:
        value = node.meta.get("val")
        is_image = isinstance(value, torch.Tensor) and value.dim() in (4, 5) and value.is_cpu
        follows = node.target is aten.convolution.default or not reached.isdisjoint(node.all_input_nodes)
        if follows and (is_image or isinstance(value, tuple | list)):
            reached.add(node)
            if is_image and all(isinstance(size, int) for size in value.shape) and value.is_contiguous():
                images.add(node)
    return images


def _moved(node: Node, dims: Sequence[int]) -> Node:
    """A contiguous copy with its dimensions permuted."""
    source = node.meta["val"]
    view = node.graph.call_function(aten.permute.default, (node, list(dims)))
    copy = node.graph.call_function(aten.clone.default, (view,), {"memory_format": torch.contiguous_format})
    with source.fake_mode, torch.no_grad():
        view.meta = {"stack_trace": node.meta.get("stack_trace"), "val": source.permute(*dims)}
        copy.meta = {**view.meta, "val": view.meta["val"].clone(memory_format=torch.contiguous_format)}
    return copy


def _restore(placeholder: Node, stored: torch.Tensor) -> None:
    """Let a graph take a tensor as it was stored, and see it as it was traced."""
    graph, users = placeholder.graph, list(placeholder.users)
    placeholder.meta = {"stack_trace": placeholder.meta.get("stack_trace"), "val": stored}
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        traced = _moved(placeholder, [0, stored.dim() - 1, *range(1, stored.dim() - 1)])
    for user in users:
        user.replace_input_with(placeholder, traced)
