"""Loads and stores of tiles: the cheapest instructions that the shape of the address allows."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from toroid.backends.llvm.printing.indices import Row, Tile, row_positions, row_width
from toroid.backends.llvm.printing.tiles import columns_of, interleaved, transposed
from toroid.backends.llvm.printing.vectors import (
    Vectors,
    element_type,
    mangled,
    operand,
    stored_dtype,
    text_of,
    typed,
    vector_of,
    width_of,
)
from toroid.dialects.core.dtypes import DType
from toroid.dialects.elem.term import Term
from toroid.dialects.index import ZERO, Atom, Expr, Ranges, simplify
from toroid.dialects.kernel import LANES, TileShape, shuffle_pattern

ZEROS = "@zeros = private constant [8 x i8] zeroinitializer, align 8"
"""What a masked-off scalar load reads."""
_LONGEST_COLUMN = 8
"""Of a tile that is stored by columns. Its shuffles grow with the square of that."""
_MOST_SHARERS = 4
"""How many masked lanes may read one element of a block. Each costs a mask."""


@dataclass(frozen=True)
class _Block:
    pointer: str
    cells: Sequence[int]
    """Where each lane lies in the block."""
    lanes: Sequence[Sequence[int]]
    """Which lanes lie in each cell."""

    @property
    def occupied(self) -> list[bool]:
        return [bool(lanes) for lanes in self.lanes]

    @property
    def sharers(self) -> int:
        return max(map(len, self.lanes))

    def owners(self, rank: int = 0) -> list[int]:
        """A lane for each cell: its last, or so many before that."""
        return [lanes[~(rank % len(lanes))] if lanes else 0 for lanes in self.lanes]


@dataclass(frozen=True)
class Memory:
    """The elements that one op touches."""

    vectors: Vectors
    names: Mapping[str, Tile]
    base: str
    dtype: DType
    shape: TileShape
    offset: Expr
    conditions: Sequence[Expr]
    span: Expr
    """How many elements the whole buffer has."""

    def load(self) -> Tile:
        if (columns := self._by_columns()) is not None:
            return transposed(self.vectors, columns.load())
        return Tile(self.shape, [self.vectors.from_bits(self._load_row(row), self.dtype) for row in self._rows()])

    def store(self, tile: Tile) -> None:
        if (columns := self._by_columns()) is not None:
            columns.store(transposed(self.vectors, tile))
            return
        if groups := self._groups():
            for at, group in enumerate(groups):
                group.store(Tile(group.shape, tile.rows[at * group.shape[0] :][: group.shape[0]]))
            return
        if stretches := self._interleaved():
            for stretch, mixed in zip(stretches, interleaved(self.vectors, tile), strict=True):
                stretch.store(Tile(stretch.shape, [mixed]))
            return
        if (columns := self._short_columns()) is not None:
            columns.store(columns_of(self.vectors, tile))
            return
        for row, value in zip(self._rows(), tile.rows, strict=True):
            self._store_row(row, self.vectors.to_bits(value))

    def _rows(self) -> list[Row]:
        return [Row(self.vectors, self.names, at, row_width(self.shape)) for at in row_positions(self.shape)]

    def _by_columns(self) -> Memory | None:
        """The same square with its lanes swapped, if that makes its rows contiguous."""
        side = row_width(self.shape)
        return self._swapped() if self.shape == (side, side) and side.bit_count() == 1 else None

    def _short_columns(self) -> Memory | None:
        """The same for a low tile whose lanes would be scattered."""
        is_low = len(self.shape) == 2 and 1 < self.shape[0] <= min(_LONGEST_COLUMN, self.shape[1])
        return self._swapped() if is_low and shuffle_pattern(self.offset, self.shape[1]) is None else None

    def _swapped(self) -> Memory | None:
        if self.offset.stride(LANES[1]) != 1 or self.offset.stride(LANES[0]) in (0, 1) or self._has_tiles_as_indices():
            return None
        swap = {LANES[0]: Expr.of(LANES[1]), LANES[1]: Expr.of(LANES[0])}
        conditions = [condition.substitute(swap) for condition in self.conditions]
        return replace(self, shape=self.shape[::-1], offset=self.offset.substitute(swap), conditions=conditions)

    def _groups(self) -> list[Memory]:
        """The rows a few at a time, if those of each group take turns in memory."""
        size = (self.offset.stride(LANES[0]) or ZERO).constant or 0
        if len(self.shape) != 2 or not 1 < size < self.shape[0] or self.shape[0] % size:
            return []
        ranges, groups = Ranges().between(LANES[1], 0, size - 1), []
        for first in range(0, self.shape[0], size):
            rows = {LANES[1]: Expr.of(LANES[1]) + first}
            offset = simplify(self.offset.substitute(rows), ranges)
            conditions = [condition.substitute(rows) for condition in self.conditions]
            groups.append(replace(self, shape=(size, self.shape[1]), offset=offset, conditions=conditions))
        return groups if all(group._interleaved() for group in groups) else []

    def _interleaved(self) -> list[Memory]:
        """A stretch of memory for each row, if the rows take turns in it."""
        height, width, lane = self.shape[0] if len(self.shape) == 2 else 1, row_width(self.shape), Expr.of(LANES[0])
        steps = (self.offset.stride(LANES[0]), self.offset.stride(LANES[1]))
        if 1 in (height, width) or steps != (Expr.of(height), Expr.of(1)) or self._has_tiles_as_indices():
            return []
        origin, stretches = self.offset.substitute(dict.fromkeys(LANES, ZERO)), []
        for place in (lane + row * width for row in range(height)):
            lanes = {LANES[0]: place // height, LANES[1]: place % height}
            conditions = [condition.substitute(lanes) for condition in self.conditions]
            stretches.append(replace(self, shape=(width,), offset=origin + place, conditions=conditions))
        return stretches

    def _has_tiles_as_indices(self) -> bool:
        names = (name for each in (self.offset, *self.conditions) for name in each.names)
        return any(name in self.names and self.names[name].shape for name in names)

    @property
    def _stored(self) -> DType:
        return stored_dtype(self.dtype)

    def _stride(self, row: Row) -> int | None:
        _, varying = row.parts(self.offset)
        stride = None if row.is_indirect(varying) else varying.stride(LANES[0])
        return None if stride is None else stride.constant

    def _first(self, row: Row, shift: int = 0) -> str:
        """A pointer to the part of the address that all lanes share."""
        offset = row.scalar(row.parts(self.offset)[0] + shift)
        return self.vectors.function.value(f"getelementptr {element_type(self._stored)}, ptr {self.base}, i64 {offset}")

    def _pointers(self, row: Row) -> tuple[str, str]:
        offsets = self.vectors.splat(row.value(row.parts(self.offset)[1]), row.width)
        address = f"getelementptr {element_type(self._stored)}, ptr {self._first(row)}, {operand(offsets)}"
        return f"<{row.width} x ptr> align {self.dtype.size}", self.vectors.function.value(address)

    def _full(self, mask: Term | None, width: int) -> Term:
        return self.vectors.number(True, DType.BOOL, width) if mask is None else self.vectors.splat(mask, width)

    def _block(self, row: Row, most_sharers: int) -> _Block | None:
        """One stretch of memory that holds all the lanes of a row."""
        varying = row.parts(self.offset)[1]
        if any(map(row.is_indirect, (varying, *self.conditions))):
            return None
        pattern = shuffle_pattern(varying, row.width)
        if pattern is None or (self.conditions and max(Counter(pattern).values()) > most_sharers):
            return None
        cells = [place - min(pattern) for place in pattern]
        lanes = [list[int]() for _ in range(max(1 << max(cells).bit_length(), 2))]
        for lane, cell in enumerate(cells):
            lanes[cell].append(lane)
        return _Block(self._first(row, min(pattern)), cells, lanes)

    def _block_mask(self, row: Row, block: _Block, wanted: Sequence[bool]) -> Term | None:
        """A cell is active if any of its lanes is."""
        masks = (row.mask(self.conditions, block.owners(rank)) for rank in range(block.sharers))
        active = (
            functools.reduce(operator.or_, (mask for mask in masks if mask is not None)) if self.conditions else None
        )
        if all(wanted):
            return active
        fixed = self.vectors.numbers(wanted, DType.BOOL)
        return fixed if active is None else fixed & active

    def _load_row(self, row: Row) -> Term:
        vectors, stride, width = self.vectors, self._stride(row), row.width
        if stride == 1:
            return self._read(self._first(row), width, row.mask(self.conditions), is_compound=len(self.conditions) > 1)
        if (block := self._block(row, _MOST_SHARERS)) is not None:
            # All that lies between two lanes is in the buffer if both of them are.
            between = [cell <= max(block.cells) for cell in range(len(block.lanes))]
            mask = self._block_mask(row, block, block.occupied if self.conditions else between)
            value = vectors.shuffle(
                self._read(block.pointer, len(block.lanes), mask, is_compound=True), None, block.cells
            )
            own = row.mask(self.conditions) if block.sharers > 1 else None
            return value if own is None else own.select(value, vectors.number(0, self._stored, width))
        mask = row.mask(self.conditions)
        if stride == 0 and (mask is None or width_of(mask) == 1):
            return vectors.splat(self._read(self._first(row), 1, mask), width)
        if (unwrapped := self._unwrapped(row)) is None:
            return self._from_table(row, mask) or self._gather(row, mask)
        holds, plain = unwrapped
        types = [vector_of(element_type(self._stored), width)]
        (text,) = vectors.function.branch(
            holds, types, lambda: [text_of(plain._load_row(row))], lambda: [text_of(self._gather(row, mask))]
        )
        return vectors.term(text, self._stored, width)

    def _unwrapped(self, row: Row) -> tuple[str, Memory] | None:
        """A test that no division in the address steps within this row, if the lanes then lie side by side."""
        lane, margins = LANES[0], list[Expr]()

        def unwrap(atom: Atom) -> Expr:
            if isinstance(atom, str) or lane not in atom.names:
                return Expr.of(atom)
            left, right = atom.left.map_atoms(unwrap), atom.right
            is_long = right.constant is None or right.constant > row.width
            if not (atom.divides and is_long and left.stride(lane) == 1) or lane in right.names:
                return atom.rebuilt(left, right)
            first = left - lane
            margins.append(right - row.width - first % right)
            return first // right if atom.kind == "floordiv" else first % right + lane

        if row.is_indirect(self.offset):
            return None
        plain = replace(self, offset=self.offset.map_atoms(unwrap))
        holds = row.mask(margins) if plain._stride(row) == 1 else None
        return None if holds is None else (text_of(holds), plain)

    def _from_table(self, row: Row, mask: Term | None) -> Term | None:
        """One shuffle, if the whole buffer fits in a register."""
        vectors, length = self.vectors, self.span.constant or 0
        if self.dtype is not DType.F32 or not 0 < length <= 16 or not vectors.avx512 or row.width < 16:
            return None
        table = self._read(self.base, 16, vectors.numbers([at < length for at in range(16)], DType.BOOL))
        value = vectors.looked_up(table, vectors.splat(row.value(self.offset), row.width).cast(DType.I32))
        return value if value is None or mask is None else mask.select(value, 0)

    def _gather(self, row: Row, mask: Term | None) -> Term:
        """A load for each lane. Gather instructions are no faster on AMD, and microcode has made Intel's far slower."""
        function, element, pointers = self.vectors.function, element_type(self._stored), f"<{row.width} x ptr>"
        addresses, vector, result = self._pointers(row)[1], vector_of(element, row.width), "poison"
        if mask is not None:
            active = operand(self._full(mask, row.width))
            addresses = function.value(f"select {active}, {pointers} {addresses}, {pointers} splat (ptr @zeros)")
        for lane in range(row.width):
            address = function.value(f"extractelement {pointers} {addresses}, i64 {lane}")
            value = function.value(f"load {element}, ptr {address}, align {self.dtype.size}")
            result = function.value(f"insertelement {vector} {result}, {element} {value}, i64 {lane}")
        return self.vectors.term(result, self._stored, row.width)

    def _opaque_false(self) -> Term:
        """A value that LLVM can't fold."""
        return self.vectors.emit("load volatile i8, ptr @zeros", DType.U8, 1).apply("ne", 0)

    def _read(self, pointer: str, width: int, mask: Term | None, *, is_compound: bool = False) -> Term:
        if mask is not None and width > 1:
            varies = any(condition.names - set(LANES) for condition in self.conditions)
            if is_compound and varies and self.dtype.size >= 4 and width > 8 and not self.vectors.avx512:
                # Where one factor of a mask is constant and false for a whole register, LLVM 22 may load that register.
                mask |= self._opaque_false()
            return self._masked_read("load", "p0", (f"ptr align {self.dtype.size}", pointer), self._full(mask, width))
        if mask is not None:
            pointer = self.vectors.function.value(f"select {operand(mask)}, ptr {pointer}, ptr @zeros")
        vector = vector_of(element_type(self._stored), width)
        return self.vectors.emit(f"load {vector}, ptr {pointer}, align {self.dtype.size}", self._stored, width)

    def _masked_read(self, how: str, pointer_suffix: str, pointer: tuple[str, str], mask: Term) -> Term:
        zero = self.vectors.number(0, self._stored, width_of(mask))
        name = f"@llvm.masked.{how}.{mangled(self._stored, width_of(mask))}.{pointer_suffix}"
        text = self.vectors.function.call(typed(zero)[0], name, [pointer, typed(mask), typed(zero)])
        return self.vectors.term(text, self._stored, width_of(mask))

    def _store_row(self, row: Row, value: Term) -> Sequence[str]:
        if row.width == 1 or self._stride(row) == 1:
            self._write(self._first(row), value, row.mask(self.conditions))
        elif (block := self._block(row, 1)) is not None:
            spread = self.vectors.shuffle(value, None, block.owners())
            self._write(block.pointer, spread, self._block_mask(row, block, block.occupied))
        elif (unwrapped := self._unwrapped(row)) is not None:
            holds, plain = unwrapped
            self.vectors.function.branch(
                holds, (), lambda: plain._store_row(row, value), lambda: self._scatter(row, value)
            )
        else:
            self._scatter(row, value)
        return ()

    def _scatter(self, row: Row, value: Term) -> Sequence[str]:
        name = f"@llvm.masked.scatter.{mangled(self._stored, row.width)}.v{row.width}p0"
        mask = self._full(row.mask(self.conditions), row.width)
        self.vectors.function.call("void", name, [typed(value), self._pointers(row), typed(mask)])
        return ()

    def _write(self, pointer: str, value: Term, mask: Term | None) -> None:
        function = self.vectors.function

        def write() -> Sequence[str]:
            function.do(f"store {operand(value)}, ptr {pointer}, align {self.dtype.size}")
            return ()

        if mask is None:
            write()
        elif width_of(mask) == 1:
            function.branch(text_of(mask), (), write, tuple)
        else:
            if not value.dtype.is_float and value.dtype.size < 8:
                # LLVM 22 folds a truncation into the store, and forgets it if a constant mask has one lane set.
                mask &= ~self._opaque_false()
            name = f"@llvm.masked.store.{mangled(self._stored, width_of(value))}.p0"
            function.call("void", name, [typed(value), (f"ptr align {self.dtype.size}", pointer), typed(mask)])
