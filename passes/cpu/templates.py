"""The templates that every CPU has."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from toroid.dialects import loop
from toroid.dialects.core.fields import count
from toroid.passes.analysis.contractions import Product
from toroid.passes.choices import MatmulBlocking
from toroid.passes.cpu.matmul import MatmulSchedule
from toroid.passes.cpu.plan import Planner
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.sweep import sweep_all
from toroid.passes.tiling.template import Site, Template
from toroid.passes.tiling.tiler import Tiler


def _blockable(owner: loop.Loop) -> Product | None:
    simple = not any(isinstance(inner, loop.ForOp | loop.LocalOp) for inner in owner.block.walk())
    return Product.of(owner) if simple else None


class Matmul(Template[MatmulBlocking]):
    """A nest that is a product, with its epilogue."""

    name = "matmul"

    def configurations(self, site: Site) -> Iterator[MatmulBlocking]:
        if (product := _blockable(site.nest)) is not None:
            shape = product.shape(site.entry)
            if (guess := site.choices.matmul_blocking(shape)) is not None:
                yield guess
                yield from site.choices.matmul_alternatives(shape, guess)

    def build(self, site: Site, configuration: MatmulBlocking, tiler: Tiler, grid: Grid) -> None:
        product = Product.of(site.nest)
        assert product is not None
        MatmulSchedule(product, configuration, site.planner, tiler).build(grid)


class Vectors(Template[str]):
    """Any nest. A configuration is `planned`, or a number of lanes that every vectorised loop must have."""

    name = "vectors"

    def configurations(self, site: Site) -> Iterator[str]:
        yield "planned"
        if site.nest.contraction() is None or Product.of(site.nest) is None:
            yield from (str(site.planner.lanes * registers) for registers in (1, 2, 4))

    def build(self, site: Site, configuration: str, tiler: Tiler, grid: Grid) -> None:
        """The axes before the first tiled one are the grid. That one is cut up too, if the grid is small."""
        nest, planner = site.nest, site.planner
        if configuration != "planned":
            planner = Planner(nest, site.entry, site.choices, [int(configuration)])
        time, tiler.plan = planner.plan(nest)
        sweeps = tiler.sweeps(nest, tiler.plan.get(nest))
        while sweeps and sweeps[0].width == 1:
            grid.add_axis(sweeps.pop(0).axis)
        programs = count(grid.axes)
        if sweeps and (programs.constant or 0) < 16 * site.choices.target.cores:
            tiles = sweeps[0].tiles
            length = max(int(site.choices.work_per_program() * site.entry.estimate(programs * tiles) / time), 1)
            if tiles.constant is None or tiles.constant > length:
                first = grid.add(tiles.ceildiv(length)) * length
                sweeps[0] = replace(sweeps[0], window=(first, first + length))
        sweep_all(tiler.builder, sweeps, grid.scope, (), lambda scope, _: tiler.block(nest.block, scope))


def schedule_inner_products(site: Site, tiler: Tiler) -> None:
    """Those that are steps of a nest get the matmul schedule, whichever template builds the rest."""
    for inner in site.nest.block.ops:
        product = _blockable(inner) if isinstance(inner, loop.ForOp) else None
        if product is not None and (blocking := site.choices.matmul_blocking(product.shape(site.entry))):
            tiler.scheduled[inner] = MatmulSchedule(product, blocking, site.planner, tiler).build_inside
