"""Choose what the forward graph saves for the backward one, and in which layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

aten = torch.ops.aten


def pointwise_gradients() -> dict[Any, Callable[..., Any]]:
    """These are decomposed while tracing. The partition knows only their pieces to fuse, and so to be cheap to feed."""
    return dict(get_decompositions([aten.tanh_backward, aten.sigmoid_backward, aten.threshold_backward]))


def partition(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    """What follows a convolution on a CPU is saved with its channels last, as it is computed and will be read."""
    _bypass_detaches(joint.graph)
    _forget_shape_operands(joint.graph)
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


def _bypass_detaches(graph: Graph) -> None:
    """Autograd detaches each result that it keeps. The partition would never compute one again."""
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        if all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)


def _forget_shape_operands(graph: Graph) -> None:
    """The gradients of pooling take the input only for its shape, which is no reason to save it."""
    for target in (aten.max_pool2d_with_indices_backward.default, aten.avg_pool2d_backward.default):
        for node in graph.find_nodes(op="call_function", target=target):
            like = node.args[1].meta["val"]
            if like.is_contiguous() and all(isinstance(size, int) for size in like.shape):
                with graph.inserting_before(node):
                    blank = graph.call_function(
                        aten.full.default, (list(like.shape), 0), {"dtype": like.dtype, "device": like.device}
                    )
                with like.fake_mode:
                    blank.meta = {**node.meta, "val": torch.empty_like(like)}
                node.update_arg(1, blank)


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
