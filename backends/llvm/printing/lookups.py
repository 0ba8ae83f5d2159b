"""Compute a float from a field of four bits with one shuffle, on AVX-512.

A register holds all sixteen values that can follow from such a field. So arithmetic with what the lanes share, such as
a zero point or a scale, is done on that table, where several rows of fields may have it in common. The bits are the
same either way. LLVM deletes whichever form ends up unused.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.ir import SSAValue

from toroid.backends.llvm.printing.indices import Tile, row_width
from toroid.backends.llvm.printing.vectors import Vectors, element_type
from toroid.dialects import elem, kernel
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import dtype_of, tile_of
from toroid.dialects.elem.term import Term

_ENTRIES = 16


class _Tabled(NamedTuple):
    """A tile as a function of a field, row by row."""

    field: SSAValue
    indices: list[Term]
    """Only their low four bits count."""
    tables: list[Term]


class Lookups:
    def __init__(self, vectors: Vectors, tiles: Mapping[SSAValue, Tile]) -> None:
        self.vectors, self.tiles = vectors, tiles
        self._tabled: dict[SSAValue, _Tabled] = {}

    def tile(self, op: elem.ApplyOp) -> Tile | None:
        """The op's result, if it is best looked up. It must see each op, in order."""
        shape = tile_of(op.result).shape
        if not self.vectors.avx512 or row_width(shape) % _ENTRIES or row_width(shape).bit_count() != 1:
            return None
        if (found := self._following(op) or self._field(op)) is None:
            return None
        self._tabled[op.result] = found
        if element_type(dtype_of(op.result)) != "float":
            return None
        rows = map(self.vectors.looked_up, found.tables, found.indices)
        return Tile(shape, [row for row in rows if row is not None])

    def _field(self, op: elem.ApplyOp) -> _Tabled | None:
        """If the op masks or shifts all but four bits away."""
        dtype, name = dtype_of(op.result), op.FUNCTION.name
        if dtype.kind not in "iu" or name not in ("and", "shr") or (number := _constant(op.operands[1])) is None:
            return None
        if name == "and" and 0 <= number < _ENTRIES:
            indices, levels = self._as_words(op.operands[0]), [at & number for at in range(_ENTRIES)]
        elif name == "shr" and 0 < 8 * dtype.size - number <= 4:
            indices, levels = self._shifted(op), [*range(8), *(range(-8, 0) if dtype.kind == "i" else range(8, 16))]
        else:
            return None
        return _Tabled(op.result, indices, [self.vectors.numbers(levels, dtype)] * len(indices))

    def _as_words(self, value: SSAValue) -> list[Term]:
        if isinstance(op := value.owner, elem.ApplyOp) and op.FUNCTION.name == "shr":
            return self._shifted(op)
        return [row.cast(DType.I32) for row in self.tiles[value].rows]

    def _shifted(self, op: elem.ApplyOp) -> list[Term]:
        """Bytes are widened before they are shifted, so that the fields of one share that."""
        wide = DType.I32 if dtype_of(op.result).size < 4 else dtype_of(op.result)
        rows = zip(*(self.tiles[operand].rows for operand in op.operands), strict=True)
        return [(row.cast(wide) >> count.cast(wide)).cast(DType.I32) for row, count in rows]

    def _following(self, op: elem.ApplyOp) -> _Tabled | None:
        """If each operand is a function of one field, or the same all along a row."""
        varying = [self._tabled.get(operand) for operand in op.operands if not _is_uniform(operand)]
        if (
            not varying
            or (first := varying[0]) is None
            or any(x is None or x.field is not first.field for x in varying)
        ):
            return None
        rows = zip(*map(self._tables, op.operands), strict=True)
        return first._replace(tables=[self.vectors.apply(op.FUNCTION.name, row, dtype_of(op.result)) for row in rows])

    def _tables(self, value: SSAValue) -> list[Term]:
        if value in self._tabled:
            return self._tabled[value].tables
        return [self.vectors.shuffle(row, None, [0] * _ENTRIES) for row in self.tiles[value].rows]


def _constant(value: SSAValue) -> int | None:
    return int(op.value) if isinstance(op := value.owner, elem.ConstantOp) else None


def _is_uniform(value: SSAValue) -> bool:
    if isinstance(op := value.owner, kernel.BroadcastOp):
        return row_width(tile_of(op.operands[0]).shape) == 1
    return isinstance(op, elem.ConstantOp)
