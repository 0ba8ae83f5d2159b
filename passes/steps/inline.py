"""Compute each element of a producer's result where it is read.

%x = loop.nest (i < 9) ... exp(%in[i])         inline "x"         %y = loop.nest (i < 8) ...
%y = loop.nest (i < 8) ...                         =>               exp(%in[i]) + exp(%in[i + 1])
  %x[i] + %x[i + 1]
"""

from __future__ import annotations

from toroid.dialects import loop, schedule
from toroid.passes.steps import tree
from toroid.passes.steps.compute_at import Source, source_of
from toroid.passes.steps.tree import Nest, Node, Refused


def check(nest: Nest, step: schedule.InlineOp, producer: loop.NestOp) -> Source:
    source = source_of(nest, producer)
    root = source.nest.root
    has_loops = any(isinstance(node, tree.Loop | tree.Local | tree.Search) for node in tree.inside(root.body.nodes))
    if has_loops or source.store not in root.body.nodes or len(source.dims) < len(root.axes):
        raise Refused("the producer must be a formula for each element, with no loops; compute_at takes the others")
    return source


def rewrite(nest: Nest, step: schedule.InlineOp, source: Source) -> Nest:
    formula = [node for node in source.nest.root.body.nodes if node is not source.store]

    def compute(load: Node) -> list[Node] | None:
        if not isinstance(load, tree.Load) or load.tensor is not source.tensor:
            return None
        point = {name: load.exprs[dim] for name, dim in source.dims.items()}
        return [*(node.substituted(point) for node in formula), tree.alias(load.results[0], source.store.operands[0])]

    return tree.with_root(nest, tree.mapped([nest.root], compute))
