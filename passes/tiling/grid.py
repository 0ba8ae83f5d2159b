"""The grid of a kernel while it is being built."""

from __future__ import annotations

from toroid.dialects.core.fields import Axis
from toroid.dialects.index import ZERO, Expr
from toroid.passes.tiling.builder import KernelBuilder, Scope


class Grid:
    def __init__(self, builder: KernelBuilder) -> None:
        self.builder = builder
        self.axes: list[Axis] = []
        self.scope = Scope()

    def add(self, extent: Expr) -> Expr:
        """Add a dimension, and return a program's position along it."""
        if extent == 1:
            return ZERO
        self.axes.append(axis := Axis(self.builder.fresh_name("p"), extent))
        self.scope = self.scope.counting(axis.name, 0, extent)
        return Expr.of(axis.name)

    def add_axis(self, axis: Axis) -> None:
        """Give each point of a nest's axis a program of its own."""
        position = self.add(axis.extent)
        self.scope = self.scope.at(axis.name, position)
