"""The CPU's own schedules. They offer configurations as templates do, but they only write steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from toroid.dialects import loop, schedule
from toroid.passes.analysis.contractions import Product
from toroid.passes.choices import Choices, MatmulBlocking
from toroid.passes.context import remark, supports
from toroid.passes.cpu.matmul import ProductShape, blockable, schedule_product
from toroid.passes.cpu.matvec import is_streamed, stream
from toroid.passes.cpu.planner import Planner
from toroid.passes.cpu.strips import stream_columns
from toroid.passes.cpu.vectors import schedule_vectors
from toroid.passes.steps.draft import Draft
from toroid.passes.tiling.completion import is_open
from toroid.passes.tiling.template import Site


@dataclass(frozen=True)
class Recipe:
    """`matmul` with a blocking, or `vectors` with `planned` or the lanes that each vectorised loop must have."""

    name: str
    configuration: MatmulBlocking | str

    def __str__(self) -> str:
        return f"{self.name} {self.configuration}"

    def write(self, draft: Draft, choices: Choices) -> None:
        if draft.is_untouched and draft.op.has_inner_contraction():
            stream_columns(draft, choices)
        if self.configuration == "planned":
            stream(draft, choices)
        if isinstance(self.configuration, MatmulBlocking):
            if _block_products(draft, choices, self.configuration):
                return
        elif supports(draft.program.module, "templates"):
            _block_products(draft, choices, None)
        is_fixed = isinstance(self.configuration, str) and self.configuration != "planned"
        schedule_vectors(draft, choices, [int(str(self.configuration))] if is_fixed else ())


def recipes(site: Site) -> Iterator[Recipe]:
    """The best guess first."""
    nest, choices = site.nest, site.choices
    if streams := is_streamed(nest, site.entry, choices):
        yield Recipe("vectors", "planned")
    if supports(site.entry.func, "templates") and (product := blockable(nest)) is not None:
        shape = product.shape(site.entry)
        if (guess := choices.matmul_blocking(shape)) is not None:
            yield Recipe("matmul", guess)
            yield from (Recipe("matmul", other) for other in choices.matmul_alternatives(shape, guess))
    if not streams:
        yield Recipe("vectors", "planned")
    if Product.of(nest) is None:
        yield from (Recipe("vectors", str(site.planner.lanes * registers)) for registers in (1, 2, 4))


def _block_products(draft: Draft, choices: Choices, blocking: MatmulBlocking | None) -> bool:
    """The nest itself with this blocking, or else each product inside it. Returns whether all of them were blocked."""
    if blocking is None and not any(isinstance(op, loop.ContractOp) for op in draft.op.walk()):
        return False
    ordered = {name for step in draft.taken if isinstance(step, schedule.ReorderOp) for name in step.axes.data}
    entry, refusals = draft.program.entry, []
    with draft.estimate() as nest:
        owners: list[loop.Loop] = [nest] if blocking else [op for op in nest.walk() if isinstance(op, loop.ForOp)]
        products = list(filter(None, map(blockable, owners)))
        planner = Planner(nest, entry, choices) if products else None
        for product in products:
            axes = [draft.axis_of(axis.name) for axis in (product.m, product.n, product.k)]
            is_stated = {product.m.name, product.n.name} <= ordered and product.owner.axes.data[-2:] != (
                product.m,
                product.n,
            )
            chosen = blocking or choices.matmul_blocking(product.shape(entry))
            if planner is None or chosen is None or is_stated or not all(map(is_open, axes)):
                products = []
                continue
            with draft.attempt() as refusals:
                schedule_product(draft, ProductShape(product, chosen, planner, draft.program))
            for refusal in refusals:
                remark(draft.program.context, draft.op, f"not blocked as a matrix product: {refusal}")
    return bool(products) and not refusals
