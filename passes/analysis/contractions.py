"""What the passes and schedules for matrix products need to know about a contraction."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue

from toroid.dialects import elem, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import ONE, ZERO, Expr, Ranges, simplify
from toroid.passes.choices import MatmulShape

_FAR_BYTES = 1024
"""Elements this far apart compete for a few sets of the cache."""


@dataclass(frozen=True)
class Product:
    """A contraction with both rows and columns, and the loop that it stands in."""

    owner: loop.Loop
    op: loop.ContractOp
    m: Axis
    n: Axis
    batch: tuple[Axis, ...]

    @staticmethod
    def of(owner: loop.Loop) -> Product | None:
        product = Product.with_columns(owner)
        return product if product is not None and product.op.rows.data else None

    @staticmethod
    def with_columns(owner: loop.Loop) -> Product | None:
        """The left operand may be a vector. Its one row is then no axis of the loop."""
        op = owner.contraction()
        if op is None or not op.columns.data or len(op.axes.data) > 1:
            return None
        axes = {axis.name: axis for axis in owner.axes.data}
        m = axes.pop(op.rows.data[-1]) if op.rows.data else Axis("$row", ONE)
        return Product(owner, op, m, axes.pop(op.columns.data[-1]), tuple(axes.values()))

    @property
    def dtypes(self) -> tuple[DType, DType, DType]:
        """Those of the operands before they are widened, and that of the sum."""
        lhs, rhs = (dtype_of(before_widening(yielded(region.block)[0])) for region in self.op.regions)
        return lhs, rhs, dtype_of(self.op.result)

    def rhs_loads(self) -> list[loop.LoadOp]:
        return [op for op in self.op.rhs.walk() if isinstance(op, loop.LoadOp)]

    def adjacent_terms(self) -> int:
        """The length of the runs in which the left operand's terms lie side by side. One if they don't."""
        load = plain_load(self.op.lhs.block)
        if load is None or not (run := run_length(offset := address_of(load), self.k)):
            return 1
        return run if _step_in_run(offset, self.k, run) == 1 else 1

    @property
    def k(self) -> Axis:
        return self.op.axes.data[0]

    def shape(self, entry: Entry) -> MatmulShape:
        batch, m, n, k = map(entry.estimate, (count(self.batch), self.m.extent, self.n.extent, self.k.extent))
        size, alone = dtype_of(self.op.result).size, isinstance(self.owner, loop.ForOp)
        # What is computed from panels is staged in any width.
        panel, depth = (self.panels() if plain_load(self.op.rhs.block) else None) or (None, 1)
        feeds_instruction = depth > 1 and self.adjacent_terms() % depth == 0
        packs_left = self.run_of_lhs(entry) is None and not feeds_instruction
        return MatmulShape(batch, m, n, k, size, panel, alone, packs_left, runs_along(self.op.rhs.block, self.n))

    def gpu_shape(self, entry: Entry) -> MatmulShape:
        """Its elements are those that a dot takes."""
        return replace(self.shape(entry), element_bytes=(tensor_core_dtype(self.op) or dtype_of(self.op.result)).size)

    def run_of_lhs(self, entry: Entry) -> int | None:
        """How many steps along k the left operand can be read in place for. Zero is all of them, and None is none."""
        load, dtype = plain_load(self.op.lhs.block), dtype_of(self.op.result)
        if load is None or dtype_of(load.result) is not dtype:
            return None
        offset = address_of(load)
        if (step := offset.stride(self.k.name)) is None or not step.names <= set(entry.sizes):
            run = run_length(offset, self.k) if step is None else None
            return run if run and run > 2 else None
        return None if entry.estimate(step) * dtype.size >= _FAR_BYTES and offset.stride(self.m.name) == 1 else 0

    def panel(self) -> int | None:
        """How wide the panels are, if the right operand lies in panels already: each row of one follows the last."""
        return None if (found := self.panels()) is None else found[0]

    def interleaved(self) -> int:
        """How many terms of each column lie side by side, as they do in panels for a dot instruction."""
        return 1 if (found := self.panels()) is None else found[1]

    def panels(self) -> tuple[int, int] | None:
        """Their width, and how many terms of each column lie side by side. All its parts must lie so."""
        loads = (load for load in self.rhs_loads() if any(self.n.name in i.names for i in load.index.data))
        found = set(map(self._panels_of, loads))
        return found.pop() if len(found) == 1 else None

    def _panels_of(self, load: loop.LoadOp) -> tuple[int, int] | None:
        offset, (n, k) = address_of(load), (self.n.name, self.k.name)
        last = [size.constant or 0 for size in layout_of(load.source).shape[-2:]]
        guesses = [((offset.stride(k) or ZERO).constant or 0, 1)]
        if plain_load(self.op.rhs.block) is None:
            guesses = [(last[-1], 1)]
        elif len(last) == 2 and len(load.index.data) >= 4:
            guesses.append((last[0], last[1]))
        for width, depth in guesses:
            if width > 0 and width.bit_count() == 1 and depth > 0:
                ranges = Ranges().inside(
                    [*loop.axes_around(load), ("$column", Expr.of(width)), ("$term", Expr.of(depth))]
                )
                term = Expr.of(k) * depth + "$term" if depth > 1 else Expr.of(k)
                within = simplify(offset.substitute({n: Expr.of(n) * width + "$column", k: term}), ranges)
                if within.stride("$column") == depth and (depth == 1 or within.stride(k) == width * depth):
                    return width, depth
        return None


def plain_load(block: Block) -> loop.LoadOp | None:
    """The load that an operand is, perhaps widened."""
    match list(block.ops):
        case [loop.LoadOp() as load, _]:
            return load
        case [loop.LoadOp() as load, elem.ApplyOp() as cast, _] if cast.FUNCTION.name == "cast":
            return load if yielded(block)[0] is cast.result else None
    return None


def runs_along(operand: Block, axis: Axis) -> bool:
    """Whether an operand is a plain load whose elements along an axis lie side by side."""
    return (load := plain_load(operand)) is not None and address_of(load).stride(axis.name) == 1


def before_widening(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, elem.ApplyOp) and op.FUNCTION.name == "cast":
        if not dtype_of(value).holds(dtype_of(op.operands[0])):
            break
        value = op.operands[0]
    return value


def tensor_core_dtype(op: loop.ContractOp) -> DType | None:
    """A narrow type that holds both operands, and that tensor cores multiply exactly. They cut sums of fp8 short."""
    dtypes = [dtype_of(before_widening(yielded(region.block)[0])) for region in op.regions]
    offered = {DType.F32: (DType.F16, DType.BF16), DType.I32: (DType.I8,)}.get(dtype_of(op.result), ())
    return next((each for each in offered if all(map(each.holds, dtypes))), None)


def address_of(load: loop.LoadOp) -> Expr:
    return simplify(layout_of(load.source).offset(load.index.data), Ranges().inside(loop.axes_around(load)))


def run_length(offset: Expr, axis: Axis) -> int | None:
    """For how many steps along an axis of fixed extent an offset moves evenly, from each multiple of that."""
    if axis.extent.constant is None:
        return None
    calls = (call for call in offset.calls() if call.left.name == axis.name)
    run = math.gcd(axis.extent.constant, *(call.right.constant or 1 for call in calls))
    return run if run and _step_in_run(offset, axis, run) is not None else None


def _step_in_run(offset: Expr, axis: Axis, run: int) -> Expr | None:
    ranges = Ranges().inside([axis, ("$step", Expr.of(run))])
    return simplify(offset.substitute({axis.name: Expr.of(axis.name) * run + "$step"}), ranges).stride("$step")
