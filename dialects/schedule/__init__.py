"""The `schedule` dialect: how nests are to run, as lists of steps on their axes.

    schedule.nest "blur_y" {
      schedule.split i by 32 into [strip, row]
      schedule.compute_at "blur_x" at strip as x
      schedule.vectorize j lanes 16
    }

Blocks stand in the outermost module, beside `main`. The tiler takes a block's steps, in order, on every nest of that
name, and then lets its heuristics settle what is still open. A block that is `in` an earlier pass takes the place of
that pass's heuristics for the nest.

The ops only say what is wanted. `passes/steps` has a file for each, with what makes it legal and what it does.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar, Self

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Dialect, Operation
from xdsl.irdl import irdl_op_definition, prop_def, region_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator

from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.fields import Indices, Int, Ints, Name, Names, Text, Texts
from toroid.dialects.core.op import Op, parse_block, require
from toroid.dialects.core.syntax import write

MOST_STEPS = 1000
"""In one block."""
LARGEST = 1 << 30
"""Of any number in a step."""

_FLAGS = ("typical", "optional")


class Step(Op):
    HAS_EFFECT: ClassVar = True
    POSITIVE: ClassVar[tuple[str, ...]] = ()
    """The numbers that can't be zero."""

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), NestOp | None), "must stand in a schedule.nest")
        require(not self.results and not self.operands, "a step has no operands and no results")
        for name, field in self.properties.items():
            numbers = field.data if isinstance(field, Ints) else (field.data,) if isinstance(field, Int) else ()
            least = int(name in self.POSITIVE)
            require(all(least <= x <= LARGEST for x in numbers), f"'{name}' must be from {least} to {LARGEST}")


@irdl_op_definition
class NestOp(Op):
    """The steps for the nests of one name.

    `schedule.nest "sum_1000000" in "split-reductions" optional { ... }`

    With `typical`, they are for the kernel's second body, which runs when small symbolic sizes have their typical
    values. With `optional`, it is no error if there is no such nest.
    """

    name = "schedule.nest"
    HAS_EFFECT: ClassVar = True
    DEFAULTS: ClassVar = {"in": "", "flags": ()}
    nest = prop_def(Text)
    during = prop_def(Text, prop_name="in")
    flags = prop_def(Names)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @classmethod
    def of(cls, nest: str, steps: Iterable[Step], during: str = "", flags: Iterable[str] = ()) -> Self:
        return cls.make([], [], [Block(list(steps))], nest=nest, flags=tuple(flags), **{"in": during})

    @property
    def steps(self) -> list[Step]:
        return [op for op in self.body.block.ops if isinstance(op, Step)]

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        nest = Text.parse_short(parser)
        during = Text.parse_short(parser) if parser.parse_optional_keyword("in") else ""
        flags = tuple(flag for flag in _FLAGS if parser.parse_optional_keyword(flag))
        return cls.make([], [], [parse_block(parser)], nest=nest, flags=flags, **{"in": during})

    def print_body(self, printer: Printer) -> None:
        during = f" in {self.during.short()}" if self.during.data else ""
        write(printer, f" {self.nest.short()}{during} ", *(f"{flag} " for flag in self.flags.data), self.body)

    def verify_(self) -> None:
        require(set(self.flags.data) <= set(_FLAGS), f"the flags are {' and '.join(_FLAGS)}")
        require(len(self.body.block.ops) <= MOST_STEPS, f"a nest takes at most {MOST_STEPS} steps")
        for op in self.body.block.ops:
            if not isinstance(op, Step):
                raise CompileError(f"{op.name}: only steps stand in a schedule.nest", op)


@irdl_op_definition
class SplitOp(Step):
    """Cut an axis into pieces of so many points. The last piece may be shorter.

    `schedule.split i by 32 into [strip, row]`
    """

    name = "schedule.split"
    UNLABELLED: ClassVar = "axis"
    POSITIVE: ClassVar = ("by",)
    axis = prop_def(Name)
    by = prop_def(Int)
    into = prop_def(Names)

    def verify_(self) -> None:
        super().verify_()
        require(len(self.into.data) == 2, "expected two names: the outer axis and the inner one")


@irdl_op_definition
class FactorOp(Step):
    """Cut an axis into axes whose extents, which may be symbolic, multiply to its own.

    `schedule.factor cell as [m, n] into [i, j]`
    """

    name = "schedule.factor"
    UNLABELLED: ClassVar = "axis"
    axis = prop_def(Name)
    extents = prop_def(Indices, prop_name="as")
    into = prop_def(Names)

    def verify_(self) -> None:
        super().verify_()
        require(2 <= len(self.into.data) == len(self.extents.data), "expected two or more extents, and a name for each")


@irdl_op_definition
class MergeOp(Step):
    """Count through neighbouring axes as one.

    `schedule.merge [i, j] into cell`
    """

    name = "schedule.merge"
    UNLABELLED: ClassVar = "axes"
    axes = prop_def(Names)
    into = prop_def(Name)


@irdl_op_definition
class ReorderOp(Step):
    """Put some axes in this order, outermost first, in the places that they have between them.

    `schedule.reorder [j, i]`
    """

    name = "schedule.reorder"
    UNLABELLED: ClassVar = "axes"
    axes = prop_def(Names)


@irdl_op_definition
class ParallelOp(Step):
    """Make the outermost axes the grid. A program takes one tile of each, or `chunk` points of the last.

    `schedule.parallel [i, j] chunk 4096`
    """

    name = "schedule.parallel"
    UNLABELLED: ClassVar = "axes"
    DEFAULTS: ClassVar = {"chunk": 0}
    axes = prop_def(Names)
    chunk = prop_def(Int)


@irdl_op_definition
class VectorizeOp(Step):
    """Take so many points of an axis at once, or all of them, along a dimension of the tiles. 0 is the innermost.

    `schedule.vectorize j lanes 16 dim 0`
    """

    name = "schedule.vectorize"
    UNLABELLED: ClassVar = "axis"
    DEFAULTS: ClassVar = {"lanes": 0, "dim": 0}
    axis = prop_def(Name)
    lanes = prop_def(Int)
    dim = prop_def(Int)


@irdl_op_definition
class UnrollOp(Step):
    """Make a copy of the body for each point, or each tile, of some axes.

    `schedule.unroll [p, q]`
    """

    name = "schedule.unroll"
    UNLABELLED: ClassVar = "axes"
    axes = prop_def(Names)


@irdl_op_definition
class CloseOp(Step):
    """Leave nothing to the heuristics: each axis that is still open runs one point, or one tile, after another."""

    name = "schedule.close"


@irdl_op_definition
class AccumulateOp(Step):
    """Move an axis of a reduction outside another axis, and keep the partial results in a local.

    `schedule.accumulate slice outside band finish band as sums`

    What follows the reduction runs after the last step along the moved axis or, with `finish`, during that step.
    """

    name = "schedule.accumulate"
    UNLABELLED: ClassVar = "axis"
    DEFAULTS: ClassVar = {"finish": ""}
    axis = prop_def(Name)
    outside = prop_def(Name)
    finish = prop_def(Name)
    local = prop_def(Name, prop_name="as")


@irdl_op_definition
class StageOp(Step):
    """Copy an operand to a local, once for each point of an axis.

    `schedule.stage rhs of terms at slice layout [panel, terms, column] as packed`

    The operand is an input such as `in0`, or the `lhs` or `rhs` of the contraction over some axis. `spare` adds unused
    elements to each dimension of the local. `type` gives the local another type, which must hold every value.
    """

    name = "schedule.stage"
    UNLABELLED: ClassVar = "operand"
    DEFAULTS: ClassVar = {"of": "", "layout": (), "spare": (), "type": ""}
    operand = prop_def(Name)
    summed = prop_def(Name, prop_name="of")
    at = prop_def(Name)
    layout = prop_def(Names)
    spare = prop_def(Ints)
    dtype = prop_def(Name, prop_name="type")
    local = prop_def(Name, prop_name="as")


@irdl_op_definition
class PadOp(Step):
    """Run a short last piece of an axis to the full length, so that it needs no masks.

    `schedule.pad column to 64 with zero`

    The length is by default the one that the axis was split by. The extra points `repeat` the last one, or load `zero`
    where they would leave a tensor.
    """

    name = "schedule.pad"
    UNLABELLED: ClassVar = "axis"
    DEFAULTS: ClassVar = {"to": 0, "with": "repeat"}
    axis = prop_def(Name)
    to = prop_def(Int)
    filling = prop_def(Name, prop_name="with")

    def verify_(self) -> None:
        super().verify_()
        require(self.filling.data in ("repeat", "zero"), "expected 'with repeat' or 'with zero'")


@irdl_op_definition
class UseOp(Step):
    """Compute a tile of the contraction over an axis with an instruction, `depth` terms at a time.

    `schedule.use dot for term depth 16`

    One of the machine's own, such as `sdot`, has a depth of its own.
    """

    name = "schedule.use"
    UNLABELLED: ClassVar = "instruction"
    DEFAULTS: ClassVar = {"depth": 1}
    POSITIVE: ClassVar = ("depth",)
    instruction = prop_def(Name)
    axis = prop_def(Name, prop_name="for")
    depth = prop_def(Int)


@irdl_op_definition
class DistributeOp(Step):
    """Multiply by a factor of a contraction's operand once for each point of an outer axis, and not for each term.

    `schedule.distribute group`
    """

    name = "schedule.distribute"
    UNLABELLED: ClassVar = "axis"
    axis = prop_def(Name)


@irdl_op_definition
class SkipOp(Step):
    """Leave out the points of an axis at which a mask discards all that is being accumulated.

    `schedule.skip panel`
    """

    name = "schedule.skip"
    UNLABELLED: ClassVar = "axis"
    axis = prop_def(Name)


@irdl_op_definition
class TrimOp(Step):
    """Narrow a reduction, and the loops that feed it, to the range that a mask lets through, in multiples of `by`.

    `schedule.trim key by 64`
    """

    name = "schedule.trim"
    UNLABELLED: ClassVar = "axis"
    POSITIVE: ClassVar = ("by",)
    axis = prop_def(Name)
    by = prop_def(Int)


@irdl_op_definition
class OnlineOp(Step):
    """Take a reduction, and the loops and reductions that feed it, in one pass over blocks of so many points.

    `schedule.online key by 512 as block`
    """

    name = "schedule.online"
    UNLABELLED: ClassVar = "axis"
    POSITIVE: ClassVar = ("by",)
    axis = prop_def(Name)
    by = prop_def(Int)
    block = prop_def(Name, prop_name="as")


@irdl_op_definition
class PrefetchOp(Step):
    """At each point of an axis, ask for a part of an input or a result, in runs of so many elements.

    `schedule.prefetch in1 at piece ahead slice elements 64 distance 2`

    With `ahead`, the points share out all that a later point of that outer axis will touch: the next, or the one at
    that distance. Without it, each asks for the start of every row that it will touch itself.
    """

    name = "schedule.prefetch"
    UNLABELLED: ClassVar = "tensor"
    DEFAULTS: ClassVar = {"ahead": "", "distance": 1}
    POSITIVE: ClassVar = ("elements", "distance")
    tensor = prop_def(Name)
    at = prop_def(Name)
    ahead = prop_def(Name)
    elements = prop_def(Int)
    distance = prop_def(Int)


@irdl_op_definition
class LaunchOp(Step):
    """On a GPU: the warps of a program, the stages of its pipelined loads, and how many programs share each row.

    `schedule.launch warps 4 stages 3 team 1`
    """

    name = "schedule.launch"
    DEFAULTS: ClassVar = {"stages": 1, "team": 1}
    POSITIVE: ClassVar = ("warps", "stages", "team")
    warps = prop_def(Int)
    stages = prop_def(Int)
    team = prop_def(Int)


@irdl_op_definition
class TemplateOp(Step):
    """Hand the nest to a template, with one of the configurations that it offers.

    `schedule.template "points" with "scalar"`
    """

    name = "schedule.template"
    UNLABELLED: ClassVar = "template"
    template = prop_def(Text)
    configuration = prop_def(Text, prop_name="with")


@irdl_op_definition
class ComputeAtOp(Step):
    """At each point of an axis, compute the part of another nest's result that is read there, into a local.

    `schedule.compute_at "blur_x" at strip as x`
    """

    name = "schedule.compute_at"
    UNLABELLED: ClassVar = "producer"
    producer = prop_def(Text)
    at = prop_def(Name)
    local = prop_def(Name, prop_name="as")


@irdl_op_definition
class InlineOp(Step):
    """Compute each element of another nest's result where it is read.

    `schedule.inline "blur_x"`
    """

    name = "schedule.inline"
    UNLABELLED: ClassVar = "producer"
    producer = prop_def(Text)


@irdl_op_definition
class RfactorOp(Step):
    """Cut the reduction over an axis into pieces. A nest of its own reduces each, and this one combines them.

    `schedule.rfactor k pieces 16 granule 4`

    The length of a piece is a multiple of `granule`.
    """

    name = "schedule.rfactor"
    UNLABELLED: ClassVar = "axis"
    DEFAULTS: ClassVar = {"granule": 1}
    POSITIVE: ClassVar = ("pieces", "granule")
    axis = prop_def(Name)
    pieces = prop_def(Int)
    granule = prop_def(Int)


@irdl_op_definition
class CommuteOp(Step):
    """Exchange the operands of the contraction over an axis, so that its rows become its columns.

    `schedule.commute k`
    """

    name = "schedule.commute"
    UNLABELLED: ClassVar = "axis"
    axis = prop_def(Name)


@irdl_op_definition
class PackOp(Step):
    """Give the right operand of the contraction over an axis a nest of its own, which lays it out in panels.

    `schedule.pack k columns 64`

    With `depth`, so many terms of each column lie side by side, as an instruction of that depth wants them.
    """

    name = "schedule.pack"
    UNLABELLED: ClassVar = "axis"
    DEFAULTS: ClassVar = {"depth": 1}
    POSITIVE: ClassVar = ("columns", "depth")
    axis = prop_def(Name)
    columns = prop_def(Int)
    depth = prop_def(Int)


@irdl_op_definition
class StoreIntoOp(Step):
    """For a nest that concatenates or pads: let the nests that make its parts write straight into its result."""

    name = "schedule.store_into"


@irdl_op_definition
class ChainOp(Step):
    """For a product: compute the products that its left operand comes from, and all between, so many rows at a time.

    `schedule.chain rows 48 panels [64, 0] others recompute`

    `panels` has the width to pack each product's right operand to, or zero. Other readers of what the chain computes
    `wait` for it, or `recompute` it with the nests as they were.
    """

    name = "schedule.chain"
    DEFAULTS: ClassVar = {"panels": (), "others": "wait"}
    POSITIVE: ClassVar = ("rows",)
    rows = prop_def(Int)
    panels = prop_def(Ints)
    others = prop_def(Name)

    def verify_(self) -> None:
        super().verify_()
        require(self.others.data in ("wait", "recompute"), "expected 'others wait' or 'others recompute'")


@irdl_op_definition
class ComputeWithOp(Step):
    """Take the column reductions of other nests in this nest's pass over the rows, so many rows at a time.

    `schedule.compute_with ["sum_768"] rows 32`
    """

    name = "schedule.compute_with"
    UNLABELLED: ClassVar = "nests"
    POSITIVE: ClassVar = ("rows",)
    nests = prop_def(Texts)
    rows = prop_def(Int)


def blocks_of(op: Operation) -> list[NestOp]:
    """The schedule of the outermost module round an op."""
    module = op.get_toplevel_object()
    return [each for each in module.ops if isinstance(each, NestOp)] if isinstance(module, ModuleOp) else []


def attach(module: ModuleOp, blocks: Iterable[NestOp]) -> None:
    """Put copies of some blocks into a module."""
    module.body.block.add_ops([block.clone() for block in blocks])


ScheduleDialect = Dialect(
    "schedule",
    [
        NestOp,
        SplitOp,
        FactorOp,
        MergeOp,
        ReorderOp,
        ParallelOp,
        VectorizeOp,
        UnrollOp,
        CloseOp,
        AccumulateOp,
        StageOp,
        PadOp,
        UseOp,
        DistributeOp,
        SkipOp,
        TrimOp,
        OnlineOp,
        PrefetchOp,
        LaunchOp,
        TemplateOp,
        ComputeAtOp,
        InlineOp,
        RfactorOp,
        CommuteOp,
        PackOp,
        StoreIntoOp,
        ChainOp,
        ComputeWithOp,
    ],
)
