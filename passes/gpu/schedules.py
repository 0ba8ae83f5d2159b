"""The ways to lay a nest out on a GPU: pointwise, as reductions, as a matmul, and in strips.

Each knows whether it applies, asks `Choices` for tiles, and builds a kernel's grid and body for one of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from xdsl.ir import Block

from toroid.dialects import kernel, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import ZERO, Expr
from toroid.dialects.kernel import LANES
from toroid.passes.analysis.contractions import Product
from toroid.passes.analysis.nests import accesses, runs_along_memory, typical_step, unit_axes, work
from toroid.passes.choices import Choices, GpuTile, ReductionForm, ReductionShape
from toroid.passes.choices.gpu import power_of_two_above
from toroid.passes.context import PassContext, choices_of, supports
from toroid.passes.gpu.dot import along, factors, tile_of_product
from toroid.passes.gpu.strips import StripTiler, steps_of, strip_rows
from toroid.passes.gpu.tiler import GpuTiler, placed
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.template import Site, Template, offers

_LONGEST_SERIAL_LOOP = 9
"""A loop of up to this many steps, such as a pooling window, runs in each lane and not across them."""


@dataclass
class Schedule(ABC):
    name: ClassVar[str]
    tiler_type: ClassVar[type[GpuTiler]] = GpuTiler

    nest: loop.NestOp
    entry: Entry
    choices: Choices

    @cached_property
    def tiles(self) -> list[GpuTile]:
        return [tile for tile in dict.fromkeys(self.offered_tiles()) if self.choices.allows(self.name, tile, True)]

    @abstractmethod
    def offered_tiles(self) -> list[GpuTile]: ...

    @abstractmethod
    def build(self, tile: GpuTile, tiler: GpuTiler, grid: Grid) -> None: ...

    def semaphores(self, tile: GpuTile) -> Expr | None:
        """How many the kernel needs."""
        return None

    def estimate(self, axes: Sequence[Axis]) -> int:
        return self.entry.estimate(count(axes))

    @cached_property
    def element_bytes(self) -> int:
        """Of the narrowest large tensor, but for masks, which are seldom the bulk of the traffic."""
        layouts = [layout_of(access.tensor) for access in accesses(self.nest)]
        largest = max((self.entry.estimate(layout.count) for layout in layouts), default=1)
        large = (layout.dtype.size for layout in layouts if 8 * self.entry.estimate(layout.count) >= largest)
        return max(min(large, default=4), 2)


def schedule_for(nest: loop.NestOp, entry: Entry, context: PassContext, *, deterministic: bool) -> Schedule:
    choices = choices_of(context, entry.func)
    special: list[Schedule] = [FromTemplate(nest, entry, choices, each) for each in context.templates]
    special += (
        []
        if any(op.may_collide for op in nest.updates())
        else [Matmul(nest, entry, choices), Strips(nest, entry, choices)]
    )
    if supports(entry.func, "templates") and (found := next((each for each in special if each.tiles), None)):
        return found
    if updates := [op for op in nest.updates() if op.may_collide]:
        racing = not deterministic and all(map(_may_race, updates)) and not any(map(_is_ordered, nest.walk()))
        loops = [op for op in loop.enclosing(updates[0]) if isinstance(op, loop.ForOp)]
        return Pointwise(nest, entry, choices, loops if racing and len(updates) == len(nest.results) == 1 else [])
    sorts = any(isinstance(op, loop.SortOp) for op in nest.walk())
    wide = _loops_for_lanes(nest.block, entry, 0 if sorts else _LONGEST_SERIAL_LOOP)
    return Reductions(nest, entry, choices, wide) if wide or sorts else Pointwise(nest, entry, choices, [])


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


def _may_race(op: loop.UpdateOp) -> bool:
    return not op.combines or kernel.AtomicOp.exists(op.kind.data, dtype_of(op.value))


def _is_ordered(op: object) -> bool:
    """Whether an op ties the steps of a scatter's loop together."""
    reduces = isinstance(op, loop.ForOp) and op.results and any(isinstance(x, loop.UpdateOp) for x in op.walk())
    return bool(reduces) or isinstance(op, loop.ScanOp | loop.LocalOp)


def _across_programs(axes: Sequence[Axis], width: int, lane: int, grid: Grid) -> None:
    """Give each program `width` consecutive points of the axes, along a lane."""
    total = count(axes)
    position = grid.add(total.ceildiv(width)) * width
    if width > 1:
        grid.scope, position = grid.scope.with_lane(lane, width), position + LANES[lane]
    if total % width != 0:
        grid.scope = grid.scope.masked([total - 1 - position])
    grid.scope = placed(axes, grid.scope, position)


@dataclass
class Pointwise(Schedule):
    """All axes are counted through as one, unless tensors run along different ones. Each of those gets a lane."""

    name: ClassVar = "pointwise"

    scattering: list[loop.ForOp]

    @cached_property
    def groups(self) -> list[list[Axis]]:
        axes = [*self.nest.axes.data, *(axis for op in reversed(self.scattering) for axis in op.axes.data)]
        if self.scattering:
            axes.sort(key=self._longest_step, reverse=True)
        weights = unit_axes(self.nest, axes, self.entry)
        heavy = [axis for axis in axes[:-1] if 8 * weights[axis] > max(weights.values()) and self.estimate([axis]) > 2]
        ends = sorted(heavy, key=lambda axis: -weights[axis])[: len(LANES) - 1]
        groups: list[list[Axis]] = [[]]
        for axis in axes:
            groups[-1].append(axis)
            if axis in ends:
                groups.append([])
        return groups

    def _longest_step(self, axis: Axis) -> int:
        offsets = (layout_of(access.tensor).offset(access.index.data) for access in accesses(self.nest))
        return max((typical_step(offset, axis.name, self.entry) for offset in offsets), default=0)

    def offered_tiles(self) -> list[GpuTile]:
        extents = [self.estimate(group) for group in self.groups]
        cost = self.entry.estimate(work(self.nest)) // self.estimate(self.nest.axes.data)
        return self.choices.pointwise_tiles(extents, self.element_bytes, 1 if self.scattering else cost)

    def build(self, tile: GpuTile, tiler: GpuTiler, grid: Grid) -> None:
        tiler.on_grid.update(self.scattering)
        for at, (group, width) in enumerate(zip(self.groups, tile.shape, strict=True)):
            _across_programs(group, width, sum(later > 1 for later in tile.shape[at + 1 :]), grid)
        tiler.block(self.nest.block, grid.scope)


@dataclass
class Reductions(Schedule):
    """The nest's own axes run along `lane1`, and those of its long inner loops along `lane0`."""

    name: ClassVar = "reductions"

    loops: list[loop.Loop]

    @cached_property
    def shape(self) -> ReductionShape:
        longest = max(self.loops, key=lambda op: self.estimate(op.axes.data), default=None)
        if longest is None:
            return ReductionShape(self.estimate(self.nest.axes.data), 2, True)
        inner = runs_along_memory(longest, self.entry)
        return ReductionShape(self.estimate(self.nest.axes.data), self.estimate(longest.axes.data), inner)

    @cached_property
    def form(self) -> ReductionForm:
        """What `Choices` asks for, as far as this nest allows it."""
        form, ops = self.choices.reduction_form(self.shape), list(self.nest.walk())
        if any(isinstance(op, loop.SortOp) for op in ops) and self.shape.length <= GpuTiler.widest_sort:
            return "persistent"
        rereads = any(isinstance(op, loop.LoadOp) and loop.is_internal(op.source) for op in ops)
        ordered = rereads or any(isinstance(op, loop.ScanOp) for op in ops)
        fixed = count(self.nest.axes.data).constant is not None
        flat = all(op.parent is self.nest.block for op in self.loops)
        shareable = fixed and flat and not ordered and any(op.results for op in self.loops)
        return "looped" if form == "split" or (form == "cooperative" and not shareable) else form

    def offered_tiles(self) -> list[GpuTile]:
        tiles = self.choices.reduction_tiles(self.shape, self.form, self.element_bytes)
        keys = [layout_of(op.source).count for op in self.nest.walk() if isinstance(op, loop.SortOp)]
        longest = max((power_of_two_above(each.constant or GpuTiler.widest_sort) for each in keys), default=0)
        if not keys:
            return tiles
        most = max(GpuTiler.widest_sort // longest, 1)
        return [replace(tile, shape=(min(tile.shape[0], most), tile.shape[1])) for tile in tiles]

    def _pieces(self, tile: GpuTile) -> int:
        """All the programs must be resident at once, and one to a multiprocessor always are."""
        if self.form != "cooperative":
            return 1
        room = self.choices.gpu.multiprocessors // -(-self.shape.outputs // tile.shape[0])
        return 1 << max(min(self.choices.reduction_pieces(self.shape), room), 1).bit_length() - 1

    def semaphores(self, tile: GpuTile) -> Expr | None:
        meetings = sum(bool(op.results) for op in self.loops)
        return count(self.nest.axes.data).ceildiv(tile.shape[0]) * meetings if self._pieces(tile) > 1 else None

    def build(self, tile: GpuTile, tiler: GpuTiler, grid: Grid) -> None:
        rows, width = tile.shape
        for op in self.loops:
            tiler.widths[op] = max(min(width, power_of_two_above(count(op.axes.data).constant or width)), 2)
        _across_programs(self.nest.axes.data, rows, 1, grid)
        if (pieces := self._pieces(tile)) > 1:
            tiler.team, tiler.teams = Expr.of(grid.axes[0].name if grid.axes else 0), count(grid.axes)
            tiler.piece, tiler.pieces = grid.add(Expr.of(pieces)), pieces
        tiler.block(self.nest.block, grid.scope)


@dataclass
class Matmul(Schedule):
    """A program takes a block of the product, with a `kernel.dot` for each slice of k."""

    name: ClassVar = "matmul"

    def offered_tiles(self) -> list[GpuTile]:
        product = Product.of(self.nest)
        if product is None or dtype_of(product.op.result) is not DType.F32:
            return []
        if any(isinstance(inner, loop.LocalOp | loop.SortOp) for inner in self.nest.walk()):
            return []
        shape = product.shape(self.entry)
        return self.choices.matmul_tiles(replace(shape, element_bytes=dtype_of(factors(product.op)[0]).size))

    def build(self, tile: GpuTile, tiler: GpuTiler, grid: Grid) -> None:
        roles, (height, width, depth) = Product.of(self.nest), tile.shape
        assert roles is not None
        _across_programs(roles.batch, 1, 0, grid)
        top, left = grid.add(roles.m.extent.ceildiv(height)) * height, grid.add(roles.n.extent.ceildiv(width)) * width
        scope = along(along(grid.scope, roles.m, top, height, 1), roles.n, left, width, 0)
        product = tile_of_product(roles.op, tiler, scope, depth)
        tiler.given[roles.op] = lambda _: product
        tiler.block(self.nest.block, scope)


@dataclass
class Strips(Schedule):
    """A program takes a strip of rows through several products; see `strips.py`."""

    name: ClassVar = "strips"
    tiler_type: ClassVar = StripTiler

    def offered_tiles(self) -> list[GpuTile]:
        rows = strip_rows(self.nest)
        return [] if rows is None else self.choices.strip_tiles(rows)

    def build(self, tile: GpuTile, tiler: GpuTiler, grid: Grid) -> None:
        assert isinstance(tiler, StripTiler)
        rows, tiler.width = tile.shape
        _across_programs(self.nest.axes.data, 1, 0, grid)
        scope = grid.scope
        for step in steps_of(self.nest):
            scope = along(scope, step.axes.data[0], ZERO, rows, 1)
        tiler.block(self.nest.block, scope)


@dataclass
class FromTemplate(Schedule):
    """One of the user's."""

    template: Template[GpuTile]

    @cached_property
    def tiles(self) -> list[GpuTile]:
        return self.offered_tiles()

    def offered_tiles(self) -> list[GpuTile]:
        return [tile for _, tile in offers([self.template], Site(self.nest, self.entry, self.choices), on_gpu=True)]

    def build(self, tile: GpuTile, tiler: GpuTiler, grid: Grid) -> None:
        self.template.build(Site(self.nest, self.entry, self.choices), tile, tiler, grid)
