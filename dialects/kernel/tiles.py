"""The ops of a kernel that compute on tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from toroid.dialects.core.control import BindIndexBase, CheckDivisorBase
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axes, Conditions, Index, Int, Kind, Name, Names
from toroid.dialects.core.op import Op, require, require_types
from toroid.dialects.core.syntax import parse_value, write
from toroid.dialects.core.types import TileType, dtype_of, format_type, tile_of
from toroid.dialects.elem.reductions import Reduction, reduction_named
from toroid.dialects.kernel.lanes import LANES, Lanewise, fits, padded


@irdl_op_definition
class ValueOp(Lanewise):
    """An index as an i64 value in each lane."""

    name = "kernel.value"
    UNLABELLED: ClassVar = "index"
    index = prop_def(Index)
    result = result_def(TileType)

    def verify_(self) -> None:
        require(dtype_of(self.result) is DType.I64, "the result must be i64")


@irdl_op_definition
class MaskOp(Lanewise):
    """Whether all the conditions hold, in each lane."""

    name = "kernel.mask"
    UNLABELLED: ClassVar = "conditions"
    conditions = prop_def(Conditions)
    result = result_def(TileType)

    def verify_(self) -> None:
        require(dtype_of(self.result) is DType.BOOL, "the result must be bool")


@irdl_op_definition
class BindIndexOp(BindIndexBase, Lanewise):
    """Lanes where the conditions don't hold are not checked, and get the index zero.

    With the flag `trusted`, the value is known to be in range, and is not checked at all.
    """

    name = "kernel.index"
    DEFAULTS: ClassVar = {"if": (), "flags": ()}
    conditions = prop_def(Conditions, prop_name="if")
    flags = prop_def(Names)

    @property
    def is_checked(self) -> bool:
        return not self.flags.data

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        value = parse_value(parser)
        parser.parse_keyword("as")
        axis = Axes.parse_short(parser)
        conditions = Conditions.parse_short(parser) if parser.parse_optional_keyword("if") else ()
        flags = ("trusted",) if parser.parse_optional_keyword("trusted") else ()
        return cls.make([value], (), (), **{"as": axis, "if": conditions, "flags": flags})

    def print_body(self, printer: Printer) -> None:
        conditions = f" if {self.conditions.short()}" if self.conditions.data else ""
        write(printer, " ", self.value, f" as {self.axis.short()}{conditions}", "" if self.is_checked else " trusted")


@irdl_op_definition
class CheckDivisorOp(CheckDivisorBase):
    name = "kernel.check_divisor"


@irdl_op_definition
class BroadcastOp(Op):
    """Repeat a tile along its dimensions of size one, and along new leading ones."""

    name = "kernel.broadcast"
    input = operand_def(TileType)
    result = result_def(TileType)

    def verify_(self) -> None:
        source, result = tile_of(self.input), tile_of(self.result)
        valid = source.dtype is result.dtype and fits(source.shape, result.shape)
        require(valid, f"can't broadcast {format_type(source)} to {format_type(result)}")


def reduced_type(tile: TileType, lane: int) -> TileType:
    """The type with size one along a lane."""
    shape = list(padded(tile.shape, len(LANES)))
    shape[-1 - lane] = 1
    return TileType.of(tile.dtype, shape)


class AlongLane(Op):
    inputs = var_operand_def(TileType)
    kind = prop_def(Kind)
    lane = prop_def(Int)
    outputs = var_result_def(TileType)

    @property
    def reduction(self) -> Reduction:
        return reduction_named(self.kind.data, may_locate=False)

    def verify_lane(self, inputs: Sequence[SSAValue]) -> list[TileType]:
        """Returns the types of a reduction of these inputs."""
        tiles = list(map(tile_of, inputs))
        self.reduction.check([tile.dtype for tile in tiles])
        require(0 <= self.lane.data < len(LANES), f"there is no lane {self.lane.data}")
        require(len({tile.shape for tile in tiles}) == 1, "the inputs must have one shape")
        for dtype in (tile.dtype for tile in tiles):
            require(dtype.widened is dtype, f"cast {dtype} to {dtype.widened} before accumulating it")
        return [reduced_type(tile, self.lane.data) for tile in tiles]


@irdl_op_definition
class ReduceOp(AlongLane):
    """Reduce tiles along one lane, which keeps the size one."""

    name = "kernel.reduce"

    def verify_(self) -> None:
        require_types(self.result_types, self.verify_lane(self.operands), "the result")


@irdl_op_definition
class ScanOp(AlongLane):
    """An inclusive scan along one lane.

    It takes the tiles and then a carry to start from for each, and gives the scanned tiles and the next carries.
    """

    name = "kernel.scan"

    def verify_(self) -> None:
        arity = self.reduction.arity
        require_types(self.operand_types[arity:], self.verify_lane(self.operands[:arity]), "the carry")
        require_types(self.result_types, self.operand_types, "the results")


@irdl_op_definition
class SortOp(Op):
    """Sort integers along `lane0`, whose width is a power of two."""

    name = "kernel.sort"
    input = operand_def(TileType)
    result = result_def(TileType)

    def verify_(self) -> None:
        tile = tile_of(self.input)
        require(tile.dtype in (DType.I32, DType.I64), "the keys must be i32 or i64")
        require(padded(tile.shape, len(LANES))[-1].bit_count() == 1, "the width must be a power of two")
        require_types(self.result_types, self.operand_types, "the result")


@irdl_op_definition
class DotOp(Op):
    """`<m, k>` times `<k, n>`, added to `<m, n>`. Floating-point products may be fused with the sum.

    The factors have the type of the sum, or are both f16, bf16 or i8 where that is f32 or i32. `factors` lets tensor
    cores take f32 ones: cut short to `tf32`, or each `split` into three bf16. A backend without them ignores it.

    With `using` and the name of an instruction, the factors have that instruction's types, and the right one is one row
    of `n * k`, with the terms of each column side by side.
    """

    name = "kernel.dot"
    DEFAULTS: ClassVar = {"factors": "whole", "using": ""}
    factors = prop_def(Name)
    using = prop_def(Name)
    lhs = operand_def(TileType)
    rhs = operand_def(TileType)
    addend = operand_def(TileType)
    result = result_def(TileType)

    def verify_(self) -> None:
        tiles = [tile_of(operand) for operand in self.operands]
        require(all(len(tile.shape) <= 2 for tile in tiles), "tiles must have at most two dimensions")
        dtype, (m, n), k = tiles[2].dtype, padded(tiles[2].shape, 2), padded(tiles[0].shape, 2)[1]
        require(dtype.widened is dtype, f"cast {dtype} to {dtype.widened} before accumulating it")
        is_narrow = (tiles[0].dtype, dtype) in [(DType.F16, DType.F32), (DType.BF16, DType.F32), (DType.I8, DType.I32)]
        narrow = tiles[0].dtype if is_narrow else dtype
        expected = [TileType.of(narrow, (m, k)), TileType.of(narrow, (k, n))]
        if self.using.data:
            left, right = (tile.dtype if dtype.holds(tile.dtype) else dtype for tile in tiles[:2])
            expected = [TileType.of(left, (m, k)), TileType.of(right, (n * k,))]
        require_types(tiles[:2], expected, "the factors")
        require_types(self.result_types, tiles[2:], "the result")
        require(self.factors.data in ("whole", "tf32", "split"), "factors must be tf32 or split")
        require(self.factors.data == "whole" or narrow is DType.F32, "only f32 factors can be cut or split")


def can_fail(kernel: Operation) -> bool:
    return any(
        isinstance(op, CheckDivisorOp) or (isinstance(op, BindIndexOp) and op.is_checked) for op in kernel.walk()
    )
