"""Random bits by Threefry 2x32. The specification leaves their order open, and here it is XLA's."""

from __future__ import annotations

import math

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import as_exprs
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import Unsupported, replaced
from toroid.frontends.mlir.reader import Call, Registry
from toroid.frontends.mlir.stablehlo.attributes import choice

reads = Registry()

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def _halves(x: Term) -> tuple[Term, Term]:
    return x.cast(DType.U32), (x >> 32).cast(DType.U32)


def _threefry(key: Term, counter: Term) -> tuple[Term, Term]:
    """Twenty rounds, as in Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"."""
    (first, second), (low, high) = _halves(key), _halves(counter)
    keys = (first, second, first ^ second ^ _PARITY)
    low, high = low + first, high + second
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            low += high
            high = low ^ (high << bits | high >> 32 - bits)
        low, high = low + keys[group % 3], high + keys[(group + 1) % 3] + group
    return low, high


@reads("stablehlo.rng_bit_generator")
def _random_bits(call: Call, state: Term) -> list[Term]:
    """The state is a key and a counter. Each count gives 64 bits: one wide element, or two neighbouring narrow ones."""
    graph, stated, algorithm = call.graph, call.stated(1), choice(call, "rng_algorithm")
    if (
        algorithm != "THREE_FRY"
        or state.shape != as_exprs([2])
        or stated.dtype.kind not in "iu"
        or None in stated.sizes
    ):
        raise Unsupported(f"{algorithm} from {call.stated()} to {stated}; only THREE_FRY from u64[2] to integers")
    sizes = [size or 0 for size in stated.sizes] or [1]
    even = [dim for dim, size in enumerate(sizes) if size % 2 == 0]
    dim, shape = even[0] if even else sizes.index(max(sizes)), as_exprs(sizes)
    counts = shape if stated.dtype.size == 8 else replaced(shape, dim, (sizes[dim] + 1) // 2)
    total = math.prod(size.offset for size in counts)
    key, counter = (graph.reshape(graph.slice(state, 0, at, 1), ()) for at in (0, 1))
    low, high = _threefry(key, counter + graph.reshape(graph.iota(as_exprs([total]), 0), counts).cast(DType.U64))
    if stated.dtype.size == 8:
        bits = low.cast(DType.U64) | high.cast(DType.U64) << 32
    else:
        woven = graph.reshape(graph.stack([low, high], dim + 1), replaced(shape, dim, counts[dim] * 2))
        bits = graph.slice(woven, dim, 0, sizes[dim])
    result = graph.reshape(bits.cast(stated.dtype), sizes if stated.sizes else ())
    return [graph.stack([key, counter + total], 0), result]
