"""Print a kernel as an LLVM function that runs a range of its programs.

    i64 @toroid.NAME(ptr %arguments, i64 %first, i64 %last, ptr %scratch)

`%arguments` holds a word for each buffer and then for each of the kernel's sizes. The result is a `Status`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from enum import IntEnum

from xdsl.ir import Block, Operation, SSAValue

from toroid.backends.llvm.printing import instructions, tiles
from toroid.backends.llvm.printing.function import Function
from toroid.backends.llvm.printing.indices import Row, Tile, row_positions, row_width
from toroid.backends.llvm.printing.lookups import Lookups
from toroid.backends.llvm.printing.memory import Memory
from toroid.backends.llvm.printing.vectors import Vectors, element_type, text_of, typed, vector_of
from toroid.dialects import elem, host, kernel
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.machines import Target
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import dtype_of, layout_of, tile_of
from toroid.dialects.index import ZERO, Expr, maximum, minimum

MAX_LANES = 4096
"""LLVM's time grows much faster than the size of a tile."""


class Status(IntEnum):
    OK = 0
    OUT_OF_BOUNDS = 1
    ZERO_DIVISOR = 2
    WRONG_SIZES = 3
    INTERRUPTED = 4


def symbol_of(name: str) -> str:
    """Prefixed, so that a user's name can't be taken for one of the C library's."""
    return f"@toroid.{name}"


def scratch_layout(function: kernel.FuncOp) -> tuple[dict[SSAValue, Expr], Expr]:
    """The byte offset of each scratch buffer, and the bytes that they take together."""
    offsets, end = dict[SSAValue, Expr](), ZERO
    for op in function.block.ops:
        if isinstance(op, kernel.ScratchOp):
            offsets[op.result], end = end, end + host.aligned_bytes(layout_of(op.result))
    return offsets, end


def print_kernel(
    op: kernel.FuncOp, symbol: str, shared: Collection[int], declarations: dict[str, str], target: Target, linkage: str
) -> str:
    """`shared` lists the arguments that some launch passes one buffer for, more than once."""
    sizes = op.sizes()
    offsets, _ = scratch_layout(op)
    body = _KernelPrinter(Function(declarations), target)
    parameters = []
    for at, buffer in enumerate([*op.block.args, *offsets]):
        body.buffers[buffer] = f"%buffer{at}"
        parameters.append(f"ptr {'' if at in shared else 'noalias '}%buffer{at}")
    for at, size in enumerate(sizes):
        body.bind(size, f"%size{at}")
        parameters.append(f"i64 %size{at}")
    body.programs(op)

    # Pointers are promised to be distinct only as parameters, so a second function unpacks them.
    entry = Function(declarations)
    vectors = Vectors(entry)
    words = [
        entry.value(f"load {kind}, ptr {entry.value(f'getelementptr i64, ptr %arguments, i64 {at}')}")
        for at, kind in enumerate(["ptr"] * len(op.block.args) + ["i64"] * len(sizes))
    ]
    pointers, numbers = words[: len(op.block.args)], words[len(op.block.args) :]
    row = Row(
        vectors, {size: Tile((), [vectors.term(word, DType.I64)]) for size, word in zip(sizes, numbers, strict=True)}
    )
    pointers += [
        entry.value(f"getelementptr i8, ptr %scratch, i64 {row.scalar(offset)}") for offset in offsets.values()
    ]
    passed = [*(f"ptr {word}" for word in pointers), *(f"i64 {word}" for word in numbers), "i64 %first", "i64 %last"]
    entry.do(f"ret i64 {entry.value(f'call i64 {symbol}.body({_listed(passed)})')}")
    return "\n\n".join(
        [
            body.function.text(f"internal i64 {symbol}.body({_listed([*parameters, 'i64 %first', 'i64 %last'])}) #0"),
            entry.text(f"{linkage} i64 {symbol}(ptr %arguments, i64 %first, i64 %last, ptr %scratch) #0"),
        ]
    )


_listed = ", ".join


class _KernelPrinter:
    def __init__(self, function: Function, target: Target) -> None:
        self.function, self.target = function, target
        self.vectors = Vectors(function, avx512=target.vector_bytes == 64)
        self.buffers: dict[SSAValue, str] = {}
        self.tiles: dict[SSAValue, Tile] = {}
        self.names: dict[str, Tile] = {}
        self.lookups = Lookups(self.vectors, self.tiles)

    def bind(self, name: str, text: str) -> None:
        self.names[name] = Tile((), [self.vectors.term(text, DType.I64)])

    def scalar(self, expr: Expr) -> str:
        return Row(self.vectors, self.names).scalar(expr)

    def programs(self, op: kernel.FuncOp) -> None:
        """Run programs `%first` to `%last`: an outer loop over lines of the grid, which divides only to start."""
        *outer, (inner, length) = op.grid.data or [Axis("$only", Expr.of(1))]
        self.bind("$first", "%first")
        self.bind("$last", "%last")
        first, last = Expr.of("$first"), Expr.of("$last")

        def program(position: str, _: list[str]) -> Sequence[str]:
            self.bind(inner, position)
            self.block(op.block)
            return ()

        def line(number: str, positions: list[str]) -> Sequence[str]:
            self.bind("$line", number)
            for axis, position in zip(outer, positions, strict=True):
                self.bind(axis.name, position)
            before = Expr.of("$line") * length
            start, stop = maximum(first - before, 0), minimum(last - before, length)
            self.function.loop(self.scalar(start), self.scalar(stop), (), program)
            return self._following(outer)

        if count(op.grid.data) != 0 and outer:
            places = (first // length // count(outer[at + 1 :]) % axis.extent for at, axis in enumerate(outer))
            state = [("i64", self.scalar(place)) for place in places]
            self.function.loop(self.scalar(first // length), self.scalar(last.ceildiv(length)), state, line)
        elif count(op.grid.data) != 0:
            self.function.loop("%first", "%last", (), program)
        self.function.do(f"ret i64 {Status.OK.value}")

    def _following(self, axes: Sequence[Axis]) -> list[str]:
        """The position after the current one, as an odometer counts."""
        row, carry, positions = Row(self.vectors, self.names), self.vectors.number(1, DType.I64), list[str]()
        for name, extent in reversed(axes):
            position = row.value(Expr.of(name)) + carry
            wraps = position >= row.value(extent)
            positions.insert(0, text_of(wraps.select(self.vectors.number(0, DType.I64), position)))
            carry = wraps.cast(DType.I64)
        return positions

    def block(self, block: Block) -> list[str]:
        """Returns the registers that the block yields."""
        for op in block.ops:
            if not isinstance(op, kernel.ScratchOp | kernel.YieldOp):
                self.tiles.update(zip(op.results, self._op(op), strict=True))
        return [text_of(row) for value in yielded(block) for row in self.tiles[value].rows]

    def _rows(self, op: kernel.Lanewise) -> list[Row]:
        return [Row(self.vectors, self.names, at, row_width(op.shape)) for at in row_positions(op.shape)]

    def _op(self, op: Operation) -> Sequence[Tile]:
        vectors = self.vectors
        operands = [self.tiles[operand] for operand in op.operands if operand in self.tiles]
        shape = tile_of(op.results[0]).shape if op.results else ()
        if math.prod(shape) > MAX_LANES:
            raise CompileError(f"{op.name}: on a CPU a tile has at most {MAX_LANES} lanes", op)
        match op:
            case elem.ApplyOp() if (looked_up := self.lookups.tile(op)) is not None:
                return [looked_up]
            case elem.ApplyOp():
                rows = zip(*(tile.rows for tile in operands), strict=True)
                return [Tile(shape, [vectors.apply(op.FUNCTION.name, row, dtype_of(op.result)) for row in rows])]
            case elem.IntrinsicOp():
                return [instructions.intrinsic(vectors, op, self.target, operands)]
            case elem.ConstantOp():
                number = vectors.number(op.value, dtype_of(op.result), row_width(shape))
                return [Tile(shape, [number for _ in row_positions(shape)])]
            case kernel.LoadOp() | kernel.BlockLoadOp():
                return [self._memory(op).load()]
            case kernel.StoreOp():
                self._memory(op).store(operands[0])
            case kernel.PrefetchOp():
                self._prefetch(op)
            case kernel.BroadcastOp():
                return [tiles.broadcast(vectors, operands[0], shape)]
            case kernel.ValueOp():
                return [Tile(shape, [vectors.splat(row.value(op.index.data), row.width) for row in self._rows(op)])]
            case kernel.MaskOp():
                masks = [row.mask(op.conditions.data) or vectors.number(True, DType.BOOL) for row in self._rows(op)]
                return [Tile(shape, [vectors.splat(mask, row_width(shape)) for mask in masks])]
            case kernel.ForOp():
                return self._loop(op, operands)
            case kernel.IfOp():
                return self._branch(op)
            case kernel.BindIndexOp():
                self._bind_index(op, operands[0])
            case kernel.CheckDivisorOp():
                for row in operands[0].rows:
                    self.function.return_if(vectors.any(row.apply("eq", 0)), str(Status.ZERO_DIVISOR.value))
            case kernel.ReduceOp():
                return tiles.reduced(vectors, operands, op.reduction, op.lane.data, shape)
            case kernel.ScanOp():
                return tiles.scanned(vectors, operands, op.reduction, op.lane.data)
            case kernel.SortOp():
                return [Tile(shape, [tiles.sorted_row(vectors, row) for row in operands[0].rows])]
            case kernel.AtomicOp() | kernel.SyncOp():
                raise CompileError(f"{op.name}: only the Triton backend and the interpreter have this op", op)
            case kernel.DotOp() if op.using.data:
                return [instructions.dot(vectors, op, self.target, *operands)]
            case kernel.DotOp():
                return [tiles.dot(vectors, *operands)]
        return ()

    def _memory(self, op: kernel.Access | kernel.BlockLoadOp) -> Memory:
        base, dtype = self.buffers[op.buffer], dtype_of(op.buffer)
        return Memory(self.vectors, self.names, base, dtype, op.shape, *op.address(), layout_of(op.buffer).span)

    def _prefetch(self, op: kernel.PrefetchOp) -> None:
        """For reading. Zen streams a third faster into the first level of cache, and others take the second."""
        size, locality = dtype_of(op.buffer).size, "3" if self.target.cpu.startswith("znver") else "2"
        pointer, step = self.buffers[op.buffer], self.scalar(op.step.data * size)
        for offset in [self.scalar(op.at.data * size), *[step] * (op.lines.data - 1)]:
            pointer = self.function.value(f"getelementptr i8, ptr {pointer}, i64 {offset}")
            self.function.call(
                "void", "@llvm.prefetch.p0", [("ptr", pointer), ("i32", "0"), ("i32", locality), ("i32", "1")]
            )

    def _regrouped(self, registers: Sequence[str], values: Sequence[SSAValue]) -> list[Tile]:
        texts = iter(registers)
        return [
            Tile(t.shape, [self.vectors.term(next(texts), t.dtype, row_width(t.shape)) for _ in row_positions(t.shape)])
            for t in map(tile_of, values)
        ]

    def _loop(self, op: kernel.ForOp, initial: Sequence[Tile]) -> list[Tile]:
        def body(counter: str, state: list[str]) -> Sequence[str]:
            self.bind(op.counter.data, counter)
            self.tiles.update(zip(op.block.args, self._regrouped(state, op.block.args), strict=True))
            return self.block(op.block)

        state = [typed(row) for tile in initial for row in tile.rows]
        return self._regrouped(
            self.function.loop(self.scalar(op.start.data), self.scalar(op.stop.data), state, body), op.results
        )

    def _branch(self, op: kernel.IfOp) -> list[Tile]:
        holds = Row(self.vectors, self.names).mask(op.conditions.data)
        types = [
            vector_of(element_type(t.dtype), row_width(t.shape))
            for t in map(tile_of, op.results)
            for _ in row_positions(t.shape)
        ]
        then, otherwise = op.then.block, op.otherwise.block
        condition = "true" if holds is None else text_of(holds)
        registers = self.function.branch(condition, types, lambda: self.block(then), lambda: self.block(otherwise))
        return self._regrouped(registers, op.results)

    def _bind_index(self, op: kernel.BindIndexOp, tile: Tile) -> None:
        rows = []
        for row, index in zip(self._rows(op), tile.rows, strict=True):
            outside = (index < 0) | (index >= row.value(op.bound))
            if (active := row.mask(op.conditions.data)) is not None:
                outside, index = outside & active, active.select(index, 0)
            if op.is_checked:
                self.function.return_if(self.vectors.any(outside), str(Status.OUT_OF_BOUNDS.value))
            rows.append(index)
        self.names[op.index_name] = Tile(op.shape, rows)
