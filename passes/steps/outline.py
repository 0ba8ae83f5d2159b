"""The names that steps can use in a nest, as a few lines to print above its block."""

from __future__ import annotations

from toroid.dialects.core.types import layout_of
from toroid.passes.steps import tree
from toroid.passes.steps.tree import Contraction, Loop, Nest


def outline(nest: Nest) -> str:
    lines = [", ".join(f"{name} : {layout_of(tensor)}" for name, tensor in nest.tensors.items())]
    for node, around in tree.walk([nest.root]):
        if isinstance(node, Loop):
            word = "contract" if isinstance(node, Contraction) else "reduce" if node.results else "for"
            axes = ", ".join(f"{axis.name} < {axis.extent} {axis.kind}".rstrip() for axis in node.axes)
            lines.append(f"{'  ' * sum(isinstance(outer, Loop) for outer in around)}{word} ({axes})")
    return "\n".join(lines)
