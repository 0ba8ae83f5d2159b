"""The GPU's schedules: a nest is laid out pointwise, as reductions, or as a matmul.

Each layout asks `Choices` for tiles, and writes the steps for one of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from xdsl.ir import Block

from toroid.dialects import loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.kernel import LANES
from toroid.passes.analysis.contractions import Product, tensor_core_dtype
from toroid.passes.analysis.nests import accesses, runs_along_memory, unit_axes, work
from toroid.passes.choices import GpuTile, ReductionForm, ReductionShape
from toroid.passes.choices.gpu import power_of_two_above
from toroid.passes.context import supports
from toroid.passes.gpu.tiler import GpuTiler
from toroid.passes.steps.draft import Draft
from toroid.passes.tiling.template import Site

_LONGEST_SERIAL_LOOP = 9
"""A loop of up to this many steps, such as a pooling window, runs in each lane and not across them."""


@dataclass
class Layout(ABC):
    name: ClassVar[str]

    site: Site

    @cached_property
    def tiles(self) -> list[GpuTile]:
        return [tile for tile in dict.fromkeys(self.offered_tiles()) if self.site.choices.allows(self.name, tile, True)]

    @abstractmethod
    def offered_tiles(self) -> list[GpuTile]: ...

    @abstractmethod
    def write(self, tile: GpuTile, draft: Draft) -> None:
        """The steps that make the grid and the tiles."""

    def team(self, tile: GpuTile) -> int:
        """How many programs share each row."""
        return 1

    def estimate(self, axes: Sequence[Axis]) -> int:
        return self.site.entry.estimate(count(axes))


def layout_for(site: Site) -> Layout:
    nest = site.nest
    if any(op.may_collide for op in nest.updates()):
        return Pointwise(site)
    if supports(site.entry.func, "templates") and (matmul := Matmul(site)).tiles:
        return matmul
    sorts = any(isinstance(op, loop.SortOp) for op in nest.walk())
    wide = _loops_for_lanes(nest.block, site.entry, 0 if sorts else _LONGEST_SERIAL_LOOP)
    return Reductions(site, wide) if wide or sorts else Pointwise(site)


def element_bytes(site: Site) -> int:
    """Of the narrowest large tensor, but for masks, which are seldom the bulk of the traffic."""
    layouts, estimate = [layout_of(access.tensor) for access in accesses(site.nest)], site.entry.estimate
    largest = max((estimate(layout.count) for layout in layouts), default=1)
    return max(min((layout.dtype.size for layout in layouts if 8 * estimate(layout.count) >= largest), default=4), 2)


def lane_groups(site: Site, axes: Sequence[Axis]) -> list[list[Axis]]:
    """All axes are counted through as one, unless tensors run along different ones. Each of those ends a group."""
    weights = unit_axes(site.nest, axes, site.entry)
    heavy = [a for a in axes[:-1] if 8 * weights[a] > max(weights.values()) and site.entry.estimate(a.extent) > 2]
    ends = sorted(heavy, key=lambda axis: -weights[axis])[: len(LANES) - 1]
    groups: list[list[Axis]] = [[]]
    for axis in axes:
        groups[-1].append(axis)
        if axis in ends:
            groups.append([])
    return groups


def _loops_for_lanes(block: Block, entry: Entry, serial: int) -> list[loop.Loop]:
    """The longest loop on each path into the block, unless it has at most `serial` steps."""
    found: list[loop.Loop] = []
    for op in block.ops:
        inner = [each for region in op.regions for each in _loops_for_lanes(region.block, entry, serial)]
        if isinstance(op, loop.Loop) and not any(isinstance(each, loop.SortOp) for each in op.walk()):
            steps, longest = count(op.axes.data), max((entry.estimate(count(x.axes.data)) for x in inner), default=0)
            if (steps.constant is None or steps.constant > serial) and entry.estimate(steps) >= longest:
                inner = [op]
        found += inner
    return found


def _as_one(draft: Draft, axes: Sequence[Axis], lanes: int = 1, dim: int = 0) -> list[str]:
    """Merge some axes, and lay them along a dimension. Returns the one axis, unless there were none."""
    names = [axis.name for axis in axes]
    if len(names) > 1:
        names = [draft.merge(*names, into=names[-1])]
    if names and lanes > 1:
        draft.vectorize(names[0], lanes, dim)
    return names


def _on_the_grid(draft: Draft, names: Sequence[str]) -> None:
    if names:
        draft.parallel(*names)


class Pointwise(Layout):
    """Each group of the nest's axes gets a dimension of the tiles."""

    name = "pointwise"

    @cached_property
    def groups(self) -> list[list[Axis]]:
        return lane_groups(self.site, self.site.nest.axes.data)

    def offered_tiles(self) -> list[GpuTile]:
        site, extents = self.site, [self.estimate(group) for group in self.groups]
        cost = site.entry.estimate(work(site.nest)) // self.estimate(site.nest.axes.data)
        return site.choices.pointwise_tiles(extents, element_bytes(site), cost)

    def write(self, tile: GpuTile, draft: Draft) -> None:
        names: list[str] = []
        for at, (group, width) in enumerate(zip(self.groups, tile.shape, strict=True)):
            names += _as_one(draft, group, width, sum(later > 1 for later in tile.shape[at + 1 :]))
        _on_the_grid(draft, names)


@dataclass
class Reductions(Layout):
    """The nest's own axes run along `lane1`, and those of its long inner loops along `lane0`."""

    name: ClassVar = "reductions"

    loops: list[loop.Loop]

    @cached_property
    def shape(self) -> ReductionShape:
        longest = max(self.loops, key=lambda op: self.estimate(op.axes.data), default=None)
        if longest is None:
            return ReductionShape(self.estimate(self.site.nest.axes.data), 2, True)
        inner = runs_along_memory(longest, self.site.entry)
        return ReductionShape(self.estimate(self.site.nest.axes.data), self.estimate(longest.axes.data), inner)

    @cached_property
    def form(self) -> ReductionForm:
        """What `Choices` asks for, as far as this nest allows it."""
        form, ops = self.site.choices.reduction_form(self.shape), list(self.site.nest.walk())
        if any(isinstance(op, loop.SortOp) for op in ops) and self.shape.length <= GpuTiler.widest_sort:
            return "persistent"
        rereads = any(isinstance(op, loop.LoadOp) and loop.is_internal(op.source) for op in ops)
        ordered = rereads or any(isinstance(op, loop.ScanOp) for op in ops)
        fixed = count(self.site.nest.axes.data).constant is not None
        flat = all(op.parent is self.site.nest.block for op in self.loops)
        shareable = fixed and flat and not ordered and any(op.results for op in self.loops)
        return "looped" if form == "split" or (form == "cooperative" and not shareable) else form

    def offered_tiles(self) -> list[GpuTile]:
        tiles = self.site.choices.reduction_tiles(self.shape, self.form, element_bytes(self.site))
        keys = [layout_of(op.source).count for op in self.site.nest.walk() if isinstance(op, loop.SortOp)]
        longest = max((power_of_two_above(each.constant or GpuTiler.widest_sort) for each in keys), default=0)
        if not keys:
            return tiles
        most = max(GpuTiler.widest_sort // longest, 1)
        return [replace(tile, shape=(min(tile.shape[0], most), tile.shape[1])) for tile in tiles]

    def team(self, tile: GpuTile) -> int:
        """All the programs must be resident at once, and one to a multiprocessor always are."""
        if self.form != "cooperative":
            return 1
        room = self.site.choices.gpu.multiprocessors // -(-self.shape.outputs // tile.shape[0])
        return 1 << max(min(self.site.choices.reduction_pieces(self.shape), room), 1).bit_length() - 1

    def write(self, tile: GpuTile, draft: Draft) -> None:
        rows, width = tile.shape
        _on_the_grid(draft, _as_one(draft, self.site.nest.axes.data, rows, dim=1))
        for op in self.loops:
            _as_one(draft, op.axes.data, max(min(width, power_of_two_above(count(op.axes.data).constant or width)), 2))


class Matmul(Layout):
    """A program takes a block of the product, with a dot for each slice of k."""

    name = "matmul"

    def offered_tiles(self) -> list[GpuTile]:
        nest = self.site.nest
        product = Product.of(nest)
        if product is None or not (dtype_of(product.op.result) is DType.F32 or tensor_core_dtype(product.op)):
            return []
        if any(isinstance(inner, loop.LocalOp | loop.SortOp) for inner in nest.walk()):
            return []
        return self.site.choices.matmul_tiles(product.gpu_shape(self.site.entry))

    def write(self, tile: GpuTile, draft: Draft) -> None:
        product, (height, width, depth) = Product.of(self.site.nest), tile.shape
        assert product is not None
        if (order := (*product.batch, product.m, product.n)) != self.site.nest.axes.data:
            draft.reorder(*(axis.name for axis in order))
        names, rows, group = _as_one(draft, product.batch), product.m.name, 0
        if not names:  # a grid has three dimensions
            group = self.site.choices.grouped_rows(product.gpu_shape(self.site.entry), tile)
        if group and product.m.extent % group == 0:
            outer, rows = draft.fresh("group", "row")
            draft.split(product.m.name, group, outer, rows)
            draft.reorder(product.n.name, rows)
            names.append(outer)
        draft.vectorize(rows, height, dim=1)
        draft.vectorize(product.n.name, width)
        draft.parallel(*names, rows, product.n.name)
        draft.use("dot", product.k.name, depth)
