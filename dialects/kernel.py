"""The `kernel` dialect: a grid of programs that work on tiles of buffers. CPUs and GPUs share it.

    kernel.func @scale(%x : buffer f32[n], %y : buffer f32[n]) grid (p < (n + 15) floordiv 16) {
      %a = kernel.load %x[16*p + lane0] if (16*p + lane0 < n) : f32<16>
      %b = elem.add %a, %a : f32<16>
      kernel.store %b, %y[16*p + lane0] if (16*p + lane0 < n)
    }

An address is one index expression, counted in elements. In it, `lane0` is the position along the last
dimension of the op's tile, `lane1` along the one before, and `lane2` along the one before that.

Invariants:
- Programs are independent and may run in any order. A kernel sees its arguments and the sizes of `main`.
- Tile shapes are static, and only `kernel.broadcast` changes one without computing. An expression's
  lanes, and the tiles behind the names it uses, fit in its op's shape.
- A lane whose conditions don't all hold does not touch memory or fail a check; it loads zero.
- The bounds of `kernel.for` and the conditions of `kernel.if` are the same for all lanes.
- Every address that is used lies in its buffer. This is not checked: kernel IR is trusted code.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Dialect, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator

from toroid.dialects import op as base
from toroid.dialects.control import BindIndexBase, CheckDivisorBase, IfBase
from toroid.dialects.dtypes import DType
from toroid.dialects.elementwise.reductions import reduction_named
from toroid.dialects.errors import CompileError
from toroid.dialects.fields import Axes, Conditions, Index, Int, Ints, Name, count
from toroid.dialects.index import Expr
from toroid.dialects.op import Op, parse_block, require, require_types, types_of, yielded
from toroid.dialects.syntax import parse_expr, parse_name, parse_parenthesised, parse_value, write
from toroid.dialects.types import BufferType, TensorType, TileType, dtype_of, format_type, layout_of, names_in, tile_of

LANES = ("lane0", "lane1", "lane2")

_WIDEST_SHUFFLE = 4

TileShape = tuple[int, ...]


def shuffle_pattern(offset: Expr, width: int) -> list[int] | None:
    """What `lane0` adds to an address in each lane, if that is fixed and the lanes lie close together.

    A CPU moves such lanes as one block and shuffles them. Any others it must gather or scatter.
    """
    varying = Expr.from_terms(term for term in offset.terms if LANES[0] in Expr.from_terms([term]).names)
    if varying.names != {LANES[0]}:
        return None
    pattern = [int(varying.evaluate({LANES[0]: lane})) for lane in range(width)]
    return pattern if max(pattern) - min(pattern) < _WIDEST_SHUFFLE * width else None


def padded(shape: TileShape, rank: int) -> TileShape:
    return (1,) * (rank - len(shape)) + shape


def joined_shape(shapes: Iterable[TileShape]) -> TileShape:
    """The shape that all of these broadcast to."""
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def fits(shape: TileShape, whole: TileShape) -> bool:
    return len(shape) <= len(whole) and all(n in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))


@irdl_op_definition
class FuncOp(Op):
    """A kernel. `threads` is the most CPU threads that its work is worth; by default, one for each program."""

    name = "kernel.func"
    HAS_EFFECT: ClassVar = True
    symbol = prop_def(Name)
    grid = prop_def(Axes)
    threads = prop_def(Index)
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), IsolatedFromAbove())

    @property
    def block(self) -> Block:
        return self.body.block

    def defines_inside(self) -> Iterable[str]:
        return (axis.name for axis in self.grid.data)

    def sizes(self) -> list[str]:
        """The size symbols that the kernel needs, sorted."""
        used, bound = set[str](), set(LANES)
        for op in self.walk():
            if isinstance(op, Op):
                used.update(*(expr.names for expr in op.exprs()), *map(names_in, op.result_types))
                bound.update(op.defines(), op.defines_inside())
        return sorted(used - bound)

    def writes(self, argument: int) -> bool:
        return any(isinstance(use.operation, StoreOp) for use in self.block.args[argument].uses)

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        symbol, arguments = _parse_symbol(parser), base.parse_arguments(parser)
        parser.parse_keyword("grid")
        grid = Axes.parse_short(parser)
        threads = parse_expr(parser) if parser.parse_optional_keyword("threads") else count(grid)
        return cls.make([], [], [parse_block(parser, arguments)], symbol=symbol, grid=grid, threads=threads)

    def print_body(self, printer: Printer) -> None:
        write(printer, f" @{self.symbol.data}")
        base.print_arguments(printer, self.block.args)
        threads = "" if self.threads.data == count(self.grid.data) else f"threads {self.threads.data} "
        write(printer, f" grid {self.grid.short()} {threads}", self.body)

    def verify_(self) -> None:
        require(self.symbol.data.isascii() and self.symbol.data.isidentifier(), "the name must be an identifier")
        require(all(isinstance(t, BufferType) for t in self.block.arg_types), "every argument must be a buffer")
        require(not isinstance(self.block.last_op, YieldOp), "a kernel yields nothing")
        _check_lanes(self.block, {})


def _parse_symbol(parser: Parser) -> str:
    return parser.parse_symbol_name().data


def _check_lanes(block: Block, index_shapes: dict[str, TileShape]) -> None:
    for op in block.ops:
        if isinstance(op, Op):
            shape = op.shape if isinstance(op, Lanewise) else ()
            for name in {name for expr in op.exprs() for name in expr.names}:
                if not fits(index_shapes.get(name, ()), shape):
                    raise CompileError(f"{op.name}: the index {name} varies along lanes that this op lacks", op)
        if isinstance(op, BindIndexOp):
            index_shapes = index_shapes | {op.index_name: op.shape}
        for region in op.regions:
            _check_lanes(region.block, index_shapes)


def kernels_of(module: ModuleOp) -> dict[str, FuncOp]:
    return {op.symbol.data: op for op in module.ops if isinstance(op, FuncOp)}


class Invocation(Op):
    """An op that runs a kernel."""

    callee = prop_def(Name)

    @classmethod
    def parse_callee(cls, parser: Parser) -> tuple[str, Sequence[SSAValue]]:
        return _parse_symbol(parser), parse_parenthesised(parser, lambda: parse_value(parser))

    def print_callee(self, printer: Printer) -> None:
        write(printer, f" @{self.callee.data}(", self.operands, ")")

    def verify_against(self, kernel: FuncOp) -> None:
        buffers = [BufferType(layout_of(value)) for value in (*self.operands, *self.results)]
        require_types(buffers, kernel.block.arg_types, f"the arguments of @{self.callee.data}")


@irdl_op_definition
class CallOp(Invocation):
    """Run a kernel on tensors, before they have buffers. Its last arguments are the results.

    `in_place` is a flat list of pairs, a result and an operand. The kernel would still be right if the two
    of a pair were one buffer.
    """

    name = "kernel.call"
    inputs = var_operand_def(TensorType)
    in_place = prop_def(Ints)
    outputs = var_result_def(TensorType)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.in_place.data[::2], self.in_place.data[1::2], strict=False))

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        callee, inputs = cls.parse_callee(parser)
        in_place = Ints.parse_short(parser) if parser.parse_optional_keyword("in_place") else ()
        return cls.make(inputs, base.parse_result_types(parser), callee=callee, in_place=in_place)

    def print_body(self, printer: Printer) -> None:
        self.print_callee(printer)
        if self.in_place.data:
            write(printer, f" in_place {self.in_place.short()}")
        base.print_result_types(printer, self)

    def verify_against(self, kernel: FuncOp) -> None:
        super().verify_against(kernel)
        require(not any(map(kernel.writes, range(len(self.operands)))), "the kernel stores to an operand")

    def verify_(self) -> None:
        valid = len(self.in_place.data) % 2 == 0 and all(
            0 <= result < len(self.results)
            and 0 <= operand < len(self.operands)
            and self.results[result].type == self.operands[operand].type
            for result, operand in self.pairs
        )
        require(valid, "in_place must pair results with operands of the same type")


@irdl_op_definition
class ForOp(Op):
    """A sequential loop that carries tiles: `%sum = kernel.for t = 0 to 8 carry (%acc = %zero) {...}`."""

    name = "kernel.for"
    initial = var_operand_def(TileType)
    counter = prop_def(Name)
    start = prop_def(Index)
    stop = prop_def(Index)
    outputs = var_result_def(TileType)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @classmethod
    def of(cls, counter: str, start: Expr, stop: Expr, initial: Sequence[SSAValue], block: Block) -> Self:
        return cls.make(initial, types_of(initial), [block], counter=counter, start=start, stop=stop)

    @property
    def block(self) -> Block:
        return self.body.block

    def defines_inside(self) -> Iterable[str]:
        return (self.counter.data,)

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        def parse_carried() -> tuple[Parser.Argument, SSAValue]:
            name = parser.parse_argument(expect_type=False)
            parser.parse_punctuation("=")
            value = parse_value(parser)
            return name.resolve(value.type), value

        counter = parse_name(parser)
        parser.parse_punctuation("=")
        start = parse_expr(parser)
        parser.parse_keyword("to")
        stop = parse_expr(parser)
        carried = parse_parenthesised(parser, parse_carried) if parser.parse_optional_keyword("carry") else ()
        block = parse_block(parser, [argument for argument, _ in carried])
        return cls.of(counter, start, stop, [value for _, value in carried], block)

    def print_body(self, printer: Printer) -> None:
        write(printer, f" {self.counter.data} = {self.start.data} to {self.stop.data} ")
        if self.operands:
            write(printer, "carry (")
            pairs = zip(self.block.args, self.operands, strict=True)
            printer.print_list(pairs, lambda pair: write(printer, pair[0], " = ", pair[1]))
            write(printer, ") ")
        write(printer, self.body)

    def verify_(self) -> None:
        require_types(self.block.arg_types, self.operand_types, "the block arguments")
        require_types(types_of(yielded(self.block)), self.operand_types, "what the body yields")
        require_types(self.result_types, self.operand_types, "the results")


@irdl_op_definition
class IfOp(IfBase):
    name = "kernel.if"

    def verify_(self) -> None:
        self.verify_branches()


@irdl_op_definition
class YieldOp(base.YieldOp):
    name = "kernel.yield"
    values = var_operand_def(TileType)


class Lanewise(Op):
    """An op whose expressions are evaluated for each lane of a tile."""

    @property
    def shape(self) -> TileShape:
        return tile_of(self.results[0] if self.results else self.operands[0]).shape

    def ambient_names(self) -> Iterable[str]:
        return LANES


class Access(Lanewise):
    offset = prop_def(Index)
    conditions = prop_def(Conditions)

    @property
    def buffer(self) -> SSAValue:
        return self.operands[-1]

    @staticmethod
    def parse_address(parser: Parser) -> dict[str, Expr | tuple[Expr, ...]]:
        with parser.in_square_brackets():
            offset = parse_expr(parser)
        conditions = Conditions.parse_short(parser) if parser.parse_optional_keyword("if") else ()
        return {"offset": offset, "conditions": conditions}

    def print_body(self, printer: Printer) -> None:
        conditions = f" if {self.conditions.short()}" if self.conditions.data else ""
        write(printer, " ", self.operands, f"[{self.offset.data}]{conditions}")
        base.print_result_types(printer, self)

    def verify_(self) -> None:
        found, expected = dtype_of((*self.results, *self.operands)[0]), dtype_of(self.buffer)
        require(found is expected, f"the buffer holds {expected}, not {found}")


@irdl_op_definition
class LoadOp(Access):
    name = "kernel.load"
    source = operand_def(BufferType)
    result = result_def(TileType)

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        source, address = parse_value(parser), cls.parse_address(parser)
        return cls.make([source], base.parse_result_types(parser), (), **address)


@irdl_op_definition
class StoreOp(Access):
    name = "kernel.store"
    HAS_EFFECT: ClassVar = True
    value = operand_def(TileType)
    destination = operand_def(BufferType)

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        value = parse_value(parser)
        parser.parse_punctuation(",")
        return cls.make([value, parse_value(parser)], (), (), **cls.parse_address(parser))


@irdl_op_definition
class ScratchOp(Op):
    """Memory that is private to one program, and starts out undefined."""

    name = "kernel.scratch"
    result = result_def(BufferType)

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), FuncOp), "must stand directly in a kernel.func")
        require(layout_of(self.result).is_contiguous, "scratch is contiguous")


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
    """Lanes where the conditions don't hold are not checked, and get the index zero."""

    name = "kernel.index"
    conditions = prop_def(Conditions, prop_name="if")

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        value = parse_value(parser)
        parser.parse_keyword("as")
        axis = Axes.parse_short(parser)
        conditions = Conditions.parse_short(parser) if parser.parse_optional_keyword("if") else ()
        return cls.make([value], (), (), **{"as": axis, "if": conditions})

    def print_body(self, printer: Printer) -> None:
        conditions = f" if {self.conditions.short()}" if self.conditions.data else ""
        write(printer, " ", self.value, f" as {self.axis.short()}{conditions}")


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
    kind = prop_def(Name)
    lane = prop_def(Int)

    def verify_lane(self) -> Attribute:
        """Returns the type of a reduction of the first operand."""
        tile = tile_of(self.operands[0])
        reduction_named(self.kind.data, may_locate=False)
        require(0 <= self.lane.data < len(LANES), f"there is no lane {self.lane.data}")
        require(tile.dtype.widened is tile.dtype, f"cast {tile.dtype} to {tile.dtype.widened} before accumulating it")
        return reduced_type(tile, self.lane.data)


@irdl_op_definition
class ReduceOp(AlongLane):
    """Reduce a tile along one lane, which keeps the size one."""

    name = "kernel.reduce"
    input = operand_def(TileType)
    result = result_def(TileType)

    def verify_(self) -> None:
        require_types(self.result_types, [self.verify_lane()], "the result")


@irdl_op_definition
class ScanOp(AlongLane):
    """An inclusive scan along one lane that starts from `carry`, and the carry for the next tile."""

    name = "kernel.scan"
    input = operand_def(TileType)
    carry = operand_def(TileType)
    result = result_def(TileType)
    next_carry = result_def(TileType)

    def verify_(self) -> None:
        require_types([self.carry.type], [self.verify_lane()], "the carry")
        require_types(self.result_types, self.operand_types, "the results")


@irdl_op_definition
class DotOp(Op):
    """`<m, k>` times `<k, n>`, added to `<m, n>`. Floating-point products may be fused with the sum."""

    name = "kernel.dot"
    lhs = operand_def(TileType)
    rhs = operand_def(TileType)
    addend = operand_def(TileType)
    result = result_def(TileType)

    def verify_(self) -> None:
        tiles = [tile_of(operand) for operand in self.operands]
        require(all(len(tile.shape) <= 2 for tile in tiles), "tiles must have at most two dimensions")
        dtype, (m, n), k = tiles[2].dtype, padded(tiles[2].shape, 2), padded(tiles[0].shape, 2)[1]
        require(dtype.widened is dtype, f"cast {dtype} to {dtype.widened} before accumulating it")
        require_types(tiles[:2], [TileType.of(dtype, (m, k)), TileType.of(dtype, (k, n))], "the factors")
        require_types(self.result_types, tiles[2:], "the result")


def can_fail(kernel: Operation) -> bool:
    return any(isinstance(op, BindIndexOp | CheckDivisorOp) for op in kernel.walk())


Kernel = Dialect(
    "kernel",
    [
        FuncOp,
        CallOp,
        ForOp,
        IfOp,
        YieldOp,
        LoadOp,
        StoreOp,
        ScratchOp,
        ValueOp,
        MaskOp,
        BindIndexOp,
        CheckDivisorOp,
        BroadcastOp,
        ReduceOp,
        ScanOp,
        DotOp,
    ],
    [TileType],
)
