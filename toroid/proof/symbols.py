"""A symbol stands for one element of a tensor, for all inputs at once. Its residue is a fingerprint of its formula.

Arrays of symbols have an opaque type, which NumPy moves five times as fast as one with fields.
"""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toroid.dialects.core.dtypes import DType
from toroid.proof.fields import mixed

_FIELDS = np.dtype([("p", "u4"), ("q", "u4"), ("bits", "u8"), ("origin", "u4"), ("known", "?"), ("wild", "?")], True)
"""`known`: it depends on no input, and `bits` has its value. `wild`: it may be infinite though every input is finite.
`origin` is its number on the `Tape`, or zero."""
SYMBOL = np.dtype((np.void, _FIELDS.itemsize))


def fields_of(symbols: Any) -> Any:
    return np.asarray(symbols).view(_FIELDS)


def symbols_of(residue: Any, *, wild: Any = False) -> Any:
    result = np.zeros(residue.shape[1:], _FIELDS)
    result["p"], result["q"], result["wild"] = residue[0], residue[1], wild
    return result.view(SYMBOL)


def residue_of(symbols: Any, rank: int = 0) -> Any:
    """With dimensions of one put first, to make up a rank."""
    fields = fields_of(symbols)
    shape = (1,) * (rank - fields.ndim) + fields.shape
    return np.stack([fields["p"], fields["q"]], dtype=np.uint64).reshape(2, *shape)


def fingerprint_of(symbols: Any) -> Any:
    return fields_of(symbols)["p"]


def is_known(symbols: Any) -> Any:
    return fields_of(symbols)["known"]


def is_wild(symbols: Any) -> Any:
    return fields_of(symbols)["wild"]


def widest(dtype: DType) -> type[np.generic]:
    """The type in which `bits` holds a number."""
    return np.float64 if dtype.is_float else np.uint64 if dtype is DType.U64 else np.int64


def numbers_of(symbols: Any, dtype: DType) -> Any:
    """Zero where a symbol is not known."""
    with np.errstate(all="ignore"):
        return fields_of(symbols)["bits"].view(widest(dtype)).astype(dtype.numpy)


def word_of(text: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]))


def digest_of(symbols: Any) -> int:
    """Of all the fingerprints, in row-major order."""
    prints = fingerprint_of(symbols).ravel()
    return int(mixed(prints, np.arange(prints.size)).sum())


@dataclass(frozen=True, eq=False)
class Record:
    """An array of symbols that one function made."""

    function: str
    dtype: DType
    shape: tuple[int, ...]
    operands: Sequence[Any]
    """Each broadcasts to `shape`, but that of a `sequence`, which has one more dimension first."""
    operand_dtypes: Sequence[DType]
    first: int
    """The origin of its first element."""

    def operands_at(self, origins: Any) -> list[Any]:
        index = np.unravel_index(origins - self.first, self.shape or (1,))
        if self.function == "sequence":
            terms = self.operands[0]
            return [terms.reshape(len(terms), *(self.shape or (1,)))[(slice(None), *index)].ravel()]
        return [np.broadcast_to(operand, self.shape or (1,))[index] for operand in self.operands]


class Tape:
    """How each symbol was made, for the solver to trace a difference back."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._firsts: list[int] = []
        self.length = 1

    def note(self, symbols: Any, function: str, dtype: DType, operands: Sequence[Any], dtypes: Sequence[DType]) -> None:
        self.records.append(Record(function, dtype, symbols.shape, operands, dtypes, self.length))
        self._firsts.append(self.length)
        fields_of(symbols)["origin"] = np.arange(self.length, self.length + symbols.size).reshape(symbols.shape)
        self.length += symbols.size

    def numbers(self, symbols: Any) -> Any:
        """For each symbol, a number that is the same for those of one record. It is zero for a known one."""
        return np.searchsorted(self._firsts, fields_of(symbols)["origin"], side="right") * ~is_known(symbols)

    def record_of(self, symbols: Any) -> Record | None:
        """The record that all the symbols come from, if there is one."""
        origins = fields_of(symbols)["origin"]
        first, last = (bisect_right(self._firsts, origin) for origin in (origins.min(), origins.max()))
        return self.records[first - 1] if first == last > 0 and not is_known(symbols).any() else None

    def terms_of(self, total: Record) -> Any:
        """Those of a sum that has elements, along the first dimension."""
        sequence = self.record_of(total.operands[0])
        assert sequence is not None
        return sequence.operands[0]
