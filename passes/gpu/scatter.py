"""The GPU's template for a scatter whose updates may come in any order: every one gets a lane, and they are atomic."""

from __future__ import annotations

from xdsl.ir import Operation

from toroid.dialects import kernel, loop
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.passes.analysis.nests import accesses, typical_step
from toroid.passes.choices import GpuTile
from toroid.passes.gpu.layouts import element_bytes, lane_groups
from toroid.passes.gpu.tiler import GpuTiler, across_programs
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.template import Site, Template
from toroid.passes.tiling.tiler import Tiler


class Scatter(Template[GpuTile]):
    name = "pointwise"
    on_gpu = True

    def configurations(self, site: Site) -> list[GpuTile]:
        if not _racing_loops(site.nest):
            return []
        extents = [site.entry.estimate(count(group)) for group in _groups(site)]
        return site.choices.pointwise_tiles(extents, element_bytes(site), 1)

    def build(self, site: Site, configuration: GpuTile, tiler: Tiler, grid: Grid) -> None:
        assert isinstance(tiler, GpuTiler)
        tiler.on_grid.update(_racing_loops(site.nest))
        widths = configuration.shape
        for at, (group, width) in enumerate(zip(_groups(site), widths, strict=True)):
            across_programs(group, width, sum(later > 1 for later in widths[at + 1 :]), grid)
        tiler.block(site.nest.block, grid.scope)


def _racing_loops(nest: loop.NestOp) -> list[loop.ForOp]:
    """Those round the nest's one update, innermost first, if their iterations can all run at once."""
    updates = [op for op in nest.updates() if op.may_collide]
    if len(updates) != 1 or len(nest.results) != 1 or any(map(_is_ordered, nest.walk())):
        return []
    (update,) = updates
    if update.combines and not kernel.AtomicOp.exists(update.kind.data, dtype_of(update.value)):
        return []
    return [op for op in loop.enclosing(update) if isinstance(op, loop.ForOp)]


def _is_ordered(op: Operation) -> bool:
    """Return True if an op ties the steps of a scatter's loop together."""
    reduces = isinstance(op, loop.ForOp) and op.results and any(isinstance(x, loop.UpdateOp) for x in op.walk())
    return bool(reduces) or isinstance(op, loop.ScanOp | loop.LocalOp)


def _groups(site: Site) -> list[list[Axis]]:
    nest = site.nest
    offsets = [layout_of(access.tensor).offset(access.index.data) for access in accesses(nest)]
    axes = [*nest.axes.data, *(axis for op in reversed(_racing_loops(nest)) for axis in op.axes.data)]
    axes.sort(key=lambda axis: max(typical_step(offset, axis.name, site.entry) for offset in offsets), reverse=True)
    return lane_groups(site, axes)
