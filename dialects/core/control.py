"""Ops that mean the same in the `loop` and `kernel` dialects."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

from xdsl.ir import Block
from xdsl.irdl import operand_def, prop_def, region_def, traits_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axes, Conditions
from toroid.dialects.core.op import Op, parse_block, require, require_types, types_of, yielded
from toroid.dialects.core.syntax import write
from toroid.dialects.core.types import TileType, dtype_of
from toroid.dialects.index import Expr


class IfBase(Op):
    """The values of the first block where all the conditions hold, and of the second elsewhere."""

    conditions = prop_def(Conditions)
    outputs = var_result_def(TileType)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    traits = traits_def(NoTerminator())

    @classmethod
    def of(cls, conditions: Sequence[Expr], then: Block, otherwise: Block) -> Self:
        return cls.make([], types_of(yielded(then)), [then, otherwise], conditions=tuple(conditions))

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        conditions, then = Conditions.parse_short(parser), parse_block(parser)
        return cls.of(conditions, then, parse_block(parser) if parser.parse_optional_keyword("else") else Block())

    def print_body(self, printer: Printer) -> None:
        write(printer, f" {self.conditions.short()} ", self.then)
        if not self.otherwise.block.is_empty:
            write(printer, " else ", self.otherwise)

    def verify_branches(self) -> None:
        for region in self.regions:
            require_types(types_of(yielded(region.block)), self.result_types, "what each branch yields")


class BindIndexBase(Op):
    """Give an i64 value a name, so that indices can use it: `loop.index %id as (k < 50000)`.

    A value outside the range fails the call with a bounds error.
    """

    HAS_EFFECT: ClassVar = True
    value = operand_def(TileType)
    axis = prop_def(Axes, prop_name="as")

    @property
    def index_name(self) -> str:
        return self.axis.data[0].name

    @property
    def bound(self) -> Expr:
        return self.axis.data[0].extent

    def defines(self) -> Iterable[str]:
        return (self.index_name,)

    def verify_(self) -> None:
        require(len(self.axis.data) == 1, "expected exactly one name")
        require(dtype_of(self.value) is DType.I64, "an index must be i64")


class CheckDivisorBase(Op):
    """Fail the call with a division error if an integer, or any lane of a tile of them, is zero."""

    HAS_EFFECT: ClassVar = True
    divisor = operand_def(TileType)

    def verify_(self) -> None:
        require(dtype_of(self.divisor).kind in "iu", "the divisor must be an integer")
