"""Print the kernels of a module as `@triton.jit` functions.

This covers kernels only, and those whose tiles are powers of two and that need no scratch. No pipeline tiles
for a GPU yet, and no host code is printed: launch a kernel on a one-dimensional grid with as many programs as
its own grid has points, passing its buffers and then its sizes.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from toroid.dialects import elem, kernel
from toroid.dialects.dtypes import DType, Number
from toroid.dialects.elementwise.functions import FUNCTIONS
from toroid.dialects.elementwise.term import Term
from toroid.dialects.errors import CompileError
from toroid.dialects.fields import count
from toroid.dialects.index import Atom, Expr, Ranges
from toroid.dialects.kernel import LANES, TileShape, padded
from toroid.dialects.op import yielded
from toroid.dialects.types import TileType, dtype_of, tile_of


def print_kernels(module: ModuleOp) -> str:
    functions = kernel.kernels_of(module).values()
    if not functions:
        raise CompileError("the module has no kernels to print", module.body.block.first_op)
    parts = [_KernelPrinter(function).text() for function in functions]
    return "\n\n\n".join(["import triton\nimport triton.language as tl", *parts]) + "\n"


def _dtype(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.BOOL else f"tl.{dtype.numpy.name}"


def _local(name: str) -> str:
    """Suffixed, so that a name from the IR can't be a Python keyword or hide `tl`."""
    return f"{name}_"


class _KernelPrinter:
    """Also the `Emitter` that expands functions which Triton does not have."""

    def __init__(self, function: kernel.FuncOp) -> None:
        self.function = function
        self.op: Operation = function
        self.lines: list[str] = []
        self.indent = "    "
        self.numbers = itertools.count()
        self.names: dict[SSAValue, str] = {x: f"buffer{x.index}" for x in function.block.args}
        self.ranges = Ranges().inside(function.grid.data)
        self.helpers: dict[str, str] = {}

    def text(self) -> str:
        function, grid = self.function, self.function.grid.data
        parameters = ", ".join([*self.names.values(), *map(_local, function.sizes())])
        self.line("program = tl.program_id(0).to(tl.int64)")
        for at, (name, extent) in enumerate(grid):
            inner = count(grid[at + 1 :])
            position = "program" if inner == 1 else f"program // ({self.index(inner)})"
            self.line(f"{_local(name)} = {position}" + (f" % ({self.index(extent)})" if at else ""))
        self.block(function.block)
        header = f"@triton.jit\ndef {_local(function.symbol.data)}({parameters}):"
        return "\n\n\n".join([*self.helpers.values(), "\n".join([header, *self.lines])])

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def assign(self, expression: str) -> str:
        self.line(f"{(name := f'v{next(self.numbers)}')} = {expression}")
        return name

    def unsupported(self, what: str) -> CompileError:
        return CompileError(f"{self.op.name}: {what} can't be printed as Triton", self.op)

    def index(self, expr: Expr, shape: TileShape = ()) -> str:
        def atom(item: Atom) -> str:
            if isinstance(item, str) and item in LANES:
                width = padded(shape, len(LANES))[-1 - LANES.index(item)]
                spread = f"[:{', None' * LANES.index(item)}]" * (item != LANES[0])
                return f"tl.arange(0, {width}){spread}" if width > 1 else "0"
            if isinstance(item, str):
                return _local(item)
            left, right = self.index(item.left, shape), self.index(item.right, shape)
            if not item.divides:
                return f"tl.{item.kind}imum({left}, {right})"
            if self.ranges.proves(item.left):
                return f"(({left}) {'//' if item.kind == 'floordiv' else '%'} ({right}))"
            remainder = f"((({left}) % ({right}) + {right}) % ({right}))"  # Triton's own truncates
            return remainder if item.kind == "mod" else f"(({left} - {remainder}) // ({right}))"

        terms = [" * ".join([str(c)] * (c != 1 or not monomial) + [*map(atom, monomial)]) for monomial, c in expr.terms]
        return " + ".join(terms).replace("+ -", "- ") or "0"

    def holds(self, conditions: Sequence[Expr], shape: TileShape) -> str:
        return " & ".join(f"({self.index(condition, shape)} >= 0)" for condition in conditions) or "True"

    def address(self, op: kernel.Access) -> str:
        spans_tile = all(n == 1 or lane in op.offset.data.names for lane, n in zip(LANES, op.shape[::-1], strict=False))
        spread = "" if spans_tile else f" + tl.zeros({list(op.shape)}, tl.int64)"
        return f"{self.names[op.buffer]} + ({self.index(op.offset.data, op.shape)}){spread}"

    def constant(self, value: Number, like: Term) -> Term:
        return Term(self, self.filled(value, TileType.of(like.dtype)), like.dtype)

    def filled(self, value: Number, tile: TileType) -> str:
        number = f'float("{value}")' if isinstance(value, float) and value - value != 0 else repr(value)
        return f"tl.full({list(tile.shape)}, {number}, {_dtype(tile.dtype)})"

    def apply(self, function: str, operands: Sequence[Term], dtype: DType | None = None) -> Term:
        row, own = FUNCTIONS[function], operands[-1].dtype
        dtype = dtype or row.result_dtype([own])
        if function in ("cast", "bitcast"):
            how = ", bitcast=True" * (function == "bitcast")
            return Term(self, self.assign(f"{operands[0].value}.to({_dtype(dtype)}{how})"), dtype)
        if own.widened is not own:
            return self.apply(function, [x.cast(x.dtype.widened) for x in operands]).cast(dtype)
        # Triton's operators wrap on bool, and its `/` is never an integer division.
        spelled_right = not (own is DType.BOOL and function in ("add", "lt", "le")) and (
            own.is_float or not row.divides
        )
        if row.triton is not None and spelled_right:
            return Term(self, self.assign(row.triton.format(*(x.value for x in operands))), dtype)
        if row.expansion is None or row.expansion_fails is not None:
            raise self.unsupported(f"{function} of {own}")
        return row.expansion(*operands)

    def combiner(self, kind: str, dtype: DType) -> str:
        """The name of a helper that combines two values as the reduction table says."""
        name = f"{self.function.symbol.data}_{kind}_{dtype}"
        if name not in self.helpers:
            outer, self.lines, self.indent = (self.lines, self.indent), [], "    "
            self.line(f"return {Term(self, 'a', dtype).apply(kind, Term(self, 'b', dtype)).value}")
            self.helpers[name] = "\n".join([f"@triton.jit\ndef {name}(a, b):", *self.lines])
            self.lines, self.indent = outer
        return name

    def block(self, block: Block, targets: Sequence[str] = ()) -> None:
        for op in block.ops:
            self.op = op
            if any(isinstance(t, TileType) and any(n & (n - 1) for n in t.shape) for t in op.result_types):
                raise self.unsupported("a tile that is not a power of two")
            self.names.update(zip(op.results, self.statement(op), strict=True))
        if targets:
            self.line(f"{', '.join(targets)} = {', '.join(self.names[value] for value in yielded(block))}")
        elif block.is_empty:
            self.line("pass")

    def nested(self, header: str, block: Block, targets: Sequence[str], ranges: Ranges) -> None:
        self.line(header)
        outer, self.indent, self.ranges = (self.indent, self.ranges), self.indent + "    ", ranges
        self.block(block, targets)
        self.indent, self.ranges = outer

    def statement(self, op: Operation) -> Sequence[str]:
        operands = [self.names[operand] for operand in op.operands]
        match op:
            case elem.ConstantOp():
                return [self.assign(self.filled(op.value, tile_of(op.result)))]
            case elem.ApplyOp():
                terms = [Term(self, name, dtype_of(x)) for name, x in zip(operands, op.operands, strict=True)]
                return [self.apply(op.FUNCTION.name, terms, dtype_of(op.result)).value]
            case kernel.LoadOp():
                mask = f", mask={self.holds(op.conditions.data, op.shape)}, other=0" * bool(op.conditions.data)
                return [self.assign(f"tl.load({self.address(op)}{mask})")]
            case kernel.StoreOp():
                mask = f", mask={self.holds(op.conditions.data, op.shape)}" * bool(op.conditions.data)
                self.line(f"tl.store({self.address(op)}, {operands[0]}{mask})")
            case kernel.BroadcastOp():
                return [self.assign(f"tl.broadcast_to({operands[0]}, {list(tile_of(op.result).shape)})")]
            case kernel.ValueOp():
                return [self.assign(f"{self.filled(0, tile_of(op.result))} + ({self.index(op.index.data, op.shape)})")]
            case kernel.MaskOp():
                return [
                    self.assign(f"{self.filled(True, tile_of(op.result))} & {self.holds(op.conditions.data, op.shape)}")
                ]
            case kernel.ReduceOp() if len(shape := tile_of(op.input).shape) > op.lane.data:
                combine = self.combiner(op.kind.data, dtype_of(op.input))
                axis, kept = len(shape) - 1 - op.lane.data, list(tile_of(op.result).shape)
                total = f"tl.reduce({operands[0]}, {axis}, {combine})"
                return [self.assign(f"tl.reshape({total}, {kept})" if kept else total)]
            case kernel.DotOp():
                return [self.assign(f'tl.dot({", ".join(operands)}, input_precision="ieee")')]
            case kernel.ForOp():
                state = [self.assign(name) for name in operands]
                self.names.update(zip(op.block.args, state, strict=True))
                start, stop = op.start.data, op.stop.data
                header = f"for {_local(op.counter.data)} in range({self.index(start)}, {self.index(stop)}):"
                self.nested(header, op.block, state, self.ranges.between(op.counter.data, start, stop - 1))
                return state
            case kernel.IfOp():
                results = [f"v{next(self.numbers)}" for _ in op.results]
                self.nested(f"if {self.holds(op.conditions.data, ())}:", op.then.block, results, self.ranges)
                if not op.otherwise.block.is_empty:
                    self.nested("else:", op.otherwise.block, results, self.ranges)
                return results
            case kernel.YieldOp():
                pass
            case _:
                raise self.unsupported("this op")
        return ()
