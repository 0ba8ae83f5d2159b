"""Tile and vectorise each nest for a CPU, as a kernel. Nests that are alike share one.

                                      kernel.func @exp_0(%x, %out) grid (p < 64) {
%y = loop.nest (i < 64, j < 40)         kernel.for t = 0 to 2 {
  store exp(%x[i, j]) ...        =>       ... kernel.load %x[40*p + 16*t + lane0] : f32<16> ...
                                        }
                                        ... kernel.load %x[40*p + lane0 + 32] if (lane0 < 8) ...
                                      }
                                      %y = kernel.call @exp_0(%x)

A nest goes to the first template that offers a configuration: the user's, and then those of `cpu_templates.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import kernel, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.fields import count
from toroid.passes import rewriting
from toroid.passes.analysis.nests import work
from toroid.passes.context import PassContext, choices_of, settings_of, supports
from toroid.passes.cpu.templates import Matmul, Vectors, schedule_inner_products
from toroid.passes.cpu.versions import small_sizes, specialised, with_version
from toroid.passes.tiling.builder import KernelBuilder
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.outline import Outliner, Tiled, buffer_types, description, in_place_pairs, name_buffers
from toroid.passes.tiling.template import Site, Template, offers
from toroid.passes.tiling.tiler import Tiler
from toroid.passes.tuning import fastest, is_tuning

Offer = tuple[Template[Any], Any]


@dataclass(frozen=True)
class TileForCpu(ModulePass):
    """Tile and vectorise nests into kernels for a CPU."""

    name = "tile-cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self._tile_all(settings_of(ctx), None, op)

    def _tile_all(self, context: PassContext, forced: Offer | None, module: ModuleOp) -> None:
        entry, choices = Entry(module), choices_of(context, module)

        def tile(nest: loop.NestOp, inputs: Sequence[SSAValue]) -> Tiled:
            site = Site(nest, entry, choices)
            function = _kernel(site, inputs, forced or self._best(site, context))
            if sizes := small_sizes(nest, entry, choices):
                copy, stand_ins = specialised(nest, inputs, sizes)
                special = Site(copy, entry, choices)
                version = _kernel(special, stand_ins, _offers(special, context, 1)[0])
                function = with_version(function, version, sizes, entry)
            return Tiled([function], in_place_pairs(nest, inputs))

        Outliner(module, tile).run()

    def _best(self, site: Site, context: PassContext) -> Offer:
        tunes = context.tuner is not None and is_tuning(context, site.entry.estimate(work(site.nest)))
        named = {f"{each[0].name} {each[1]}": each for each in _offers(site, context, None if tunes else 1)}
        candidates = {label: partial(self._tile_all, context, offer) for label, offer in named.items()}
        subject = f"{description(site.nest)} over {site.nest.axes.short()}"
        return named[fastest(context, self, subject, site.entry, [site.nest], candidates)]


def _offers(site: Site, context: PassContext, most: int | None) -> list[Offer]:
    templates = [*context.templates, Matmul()] if supports(site.entry.func, "templates") else []
    if not (found := list(islice(offers([*templates, Vectors()], site, on_gpu=False), most))):
        raise CompileError("tile-cpu: Choices.allows refuses every configuration of this nest", site.nest)
    return found


def _kernel(site: Site, inputs: Sequence[SSAValue], offer: Offer) -> kernel.FuncOp:
    nest, (template, configuration) = site.nest, offer
    builder = KernelBuilder(site.entry.sizes, buffer_types(nest, inputs))
    builder.location = nest.location
    name_buffers(builder.body.args, len(inputs))
    buffers = dict(zip([*inputs, *nest.block.args], builder.body.args, strict=True))
    tiler, grid = Tiler(builder, buffers, site.planner.addresses, {}), Grid(builder)
    if count(nest.axes.data) != 0:
        schedule_inner_products(site, tiler)
        template.build(site, configuration, tiler, grid)
    rewriting.erase_unused(builder.body)
    properties = {"grid": tuple(grid.axes), "threads": work(nest) // site.choices.work_per_thread() + 1}
    return kernel.FuncOp.make([], [], [builder.body], symbol=f"{description(nest)}_", **properties)
