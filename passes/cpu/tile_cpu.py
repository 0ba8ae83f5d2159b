"""Schedule each nest for a CPU, and lower it to a kernel. Nests that are alike share one.

                                          kernel.func @exp_0(%x, %out) grid (p < 64) {
    %y = loop.nest (i < 64, j < 40)         kernel.for t = 0 to 2 {
      store exp(%x[i, j]) ...        =>       ... kernel.load %x[40*p + 16*t + lane0] : f32<16> ...
                                            }
    schedule.vectorize j lanes 16           ... kernel.load %x[40*p + lane0 + 32] if (lane0 < 8) ...
    schedule.parallel [i]                 }
                                          %y = kernel.call @exp_0(%x)

The stated steps come first, and `recipes.py` settles what they leave open. A nest with no stated steps goes to the
first of the user's templates that offers a configuration, if there is one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import kernel, loop, schedule
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.fields import count
from toroid.passes import rewriting
from toroid.passes.analysis.nests import work
from toroid.passes.context import PassContext, choices_of, settings_of, supports
from toroid.passes.cpu.matmul import part_images
from toroid.passes.cpu.recipes import Recipe, recipes
from toroid.passes.cpu.strips import pool_in_product
from toroid.passes.cpu.versions import small_sizes, specialised, with_version
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.names import description
from toroid.passes.steps.scheduler import Scheduler
from toroid.passes.tiling.builder import KernelBuilder
from toroid.passes.tiling.completion import chosen_template, drafted, finished, is_complete, settle_order
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.outline import Outliner, Tiled, buffer_types, in_place_pairs, name_buffers
from toroid.passes.tiling.template import Site, Template, offers
from toroid.passes.tiling.tiler import Tiler
from toroid.passes.tuning import fastest, is_tuning


@dataclass(frozen=True)
class _FromTemplate:
    template: Template[Any]
    configuration: Any

    def __str__(self) -> str:
        return f"{self.template.name} {self.configuration}"


_Way = Recipe | _FromTemplate


@dataclass(frozen=True)
class TileForCpu(ModulePass):
    """Schedule nests for a CPU, and lower them to kernels."""

    name = "tile-cpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _Tiling(self, settings_of(ctx), op).run()


class _Tiling:
    def __init__(self, asker: TileForCpu, context: PassContext, module: ModuleOp, forced: _Way | None = None) -> None:
        self.asker, self.context, self.forced = asker, context, forced
        self.scheduler, self.choices = Scheduler(context, module), choices_of(context, module)
        self.entry = self.scheduler.entry
        self.templates = context.templates if supports(module, "templates") and not self.scheduler.fixes_order else ()

    def run(self) -> None:
        self.scheduler.place(partial(pool_in_product, self.context, self.scheduler))
        Outliner(self.scheduler, self._tile).run()

    def _tile(self, nest: loop.NestOp, inputs: Sequence[SSAValue]) -> Tiled:
        stated = self.scheduler.stated(nest)
        draft = self._scheduled(nest, stated.general, is_raced=True)
        function, in_place = self._kernel(draft, inputs)
        wants_version = not nest.is_scheduled and (stated.general is None or stated.typical is not None)
        wants_version &= not self.scheduler.fixes_order
        if not (sizes := small_sizes(nest, self.entry, self.choices) if wants_version else {}):
            return Tiled([function], in_place, draft.taken)
        copy, stand_ins = specialised(nest, inputs, sizes)
        typical = self._scheduled(copy, stated.typical, is_raced=False)
        version, also_in_place = self._kernel(typical, stand_ins)
        pairs = [pair for pair in _paired(in_place) if pair in _paired(also_in_place)]
        both = with_version(function, version, sizes, self.entry)
        return Tiled([both], tuple(at for pair in pairs for at in pair), draft.taken, typical.taken)

    def _scheduled(self, nest: loop.NestOp, stated: Iterable[schedule.Step] | None, *, is_raced: bool) -> Draft:
        draft = drafted(nest, self.scheduler, stated)
        if self.scheduler.fixes_order:
            settle_order(draft)
        if not is_complete(draft.taken) and count(nest.axes.data) != 0:
            if stated is None and not self.templates:
                part_images(draft, self.choices)
            with draft.estimate() as estimate:
                way = self._best(draft, estimate, is_raced and stated is None)
            if isinstance(way, Recipe):
                way.write(draft, self.choices)
            else:
                draft.template(way.template.name, str(way.configuration))
                draft.offer = None if is_raced and self.forced else (way.template, way.configuration)
        if not is_complete(draft.taken):
            draft.close()
        return draft

    def _ways(self, draft: Draft, site: Site) -> Iterator[_Way]:
        for template, configuration in offers(self.templates, site, on_gpu=False) if draft.is_untouched else ():
            yield _FromTemplate(template, configuration)
        yield from (each for each in recipes(site) if self.choices.allows(each.name, each.configuration, False))

    def _best(self, draft: Draft, estimate: loop.NestOp, is_raced: bool) -> _Way:
        if is_raced and self.forced is not None:
            return self.forced
        nest, context = draft.op, self.context
        tunes = is_raced and context.tuner is not None and is_tuning(context, self.entry.estimate(work(nest)))
        ways = islice(self._ways(draft, Site(estimate, self.entry, self.choices)), None if tunes else 1)
        if not (named := {str(way): way for way in ways}):
            raise CompileError("tile-cpu: Choices.allows refuses every configuration of this nest", nest)
        if not tunes:
            return next(iter(named.values()))
        candidates = {label: partial(self._try, way) for label, way in named.items()}
        subject = f"{description(nest)} over {nest.axes.short()}"
        return named[fastest(context, self.asker, subject, self.entry, [nest], candidates)]

    def _try(self, way: _Way, piece: ModuleOp) -> None:
        _Tiling(self.asker, self.context.clone(), piece, way).run()

    def _kernel(self, draft: Draft, inputs: Sequence[SSAValue]) -> tuple[kernel.FuncOp, tuple[int, ...]]:
        """And the results that may take the place of an input."""
        builder = KernelBuilder(self.entry.sizes, buffer_types(draft.op, inputs))
        builder.location, builder.fixes_order = draft.op.location, self.scheduler.fixes_order
        name_buffers(builder.body.args, len(inputs))
        with finished(draft) as nest:
            buffers = dict(zip([*inputs, *nest.block.args], builder.body.args, strict=True))
            tiler, grid = Tiler(builder, buffers, nest), Grid(builder)
            if draft.handed_to is not None:
                site = Site(nest, self.entry, self.choices)
                offered = offers(self.templates, site, on_gpu=False)
                template, configuration = draft.offer or chosen_template(draft.handed_to, offered)
                template.build(site, configuration, tiler, grid)
            elif count(nest.axes.data) != 0:
                tiler.lower(grid)
            in_place = in_place_pairs(nest, inputs)
        rewriting.erase_unused(builder.body)
        properties = {"grid": tuple(grid.axes), "threads": work(draft.op) // self.choices.work_per_thread() + 1}
        return kernel.FuncOp.make([], [], [builder.body], symbol=f"{description(draft.op)}_", **properties), in_place


def _paired(flat: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(flat[::2], flat[1::2], strict=True))
