"""Products with weights in PyTorch's own quantised formats."""

from __future__ import annotations

from functools import cache
from itertools import product

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, Unsupported, shape_of
from toroid.dialects.index import Expr
from toroid.frontends.pytorch.lowerings.call import Call, Registry, fixed

lowers = Registry()


@lowers("_weight_int8pack_mm")
def matmul_by_int8_rows(call: Call, x: Term, weights: Term, scales: Term) -> Term:
    graph, wide = call.graph, x.dtype.widened
    return graph.matmul(x.cast(wide), graph.swap(weights, 0, 1).cast(wide)) * graph.tensor(scales, wide, call.shape)


@lowers("_weight_int4pack_mm_for_cpu")
def matmul_by_int4_blocks(call: Call, x: Term, packed: Term, group: int, scales_and_zeros: Term) -> Term:
    """The weights lie in blocks of columns, and each block has its terms in order, two columns to a byte."""
    graph, wide, (block, in_halves) = call.graph, x.dtype.widened, _int4_layout()
    n, k = (fixed(size.constant) for size in (call.shape[1], shape_of(x)[1]))
    given = [size.constant for size in shape_of(scales_and_zeros)]
    if n % 2 or fixed(group) not in (32, 64, 128, 256) or k % group or given != [k // group, n, 2]:
        raise Unsupported("sizes that do not fit the packed weights")
    flat, whole = graph.reshape(packed, [n * k // 2]), n - n % block
    parts = [
        _levels(graph, graph.slice(flat, 0, first * k // 2, columns * k // 2), k, columns, width, halves)
        for first, columns, width, halves in [(0, whole, block, in_halves), (whole, n % block, n % block, False)]
        if columns
    ]
    shape = tuple(map(Expr.of, (k // group, group, n)))
    levels = graph.reshape(graph.concat(parts, 1, (Expr.of(k), Expr.of(n))), shape).cast(wide) - 8
    scales, zeros = (
        graph.tensor(graph.swap(graph.slice(scales_and_zeros, 2, at, 1), 1, 2), wide, shape) for at in (0, 1)
    )
    return graph.matmul(x.cast(wide), graph.reshape(levels * scales + zeros, [k, n]))


def _levels(graph: GraphBuilder, pairs: Term, k: int, columns: int, width: int, in_halves: bool) -> Term:
    """From blocks that are all as wide, as `[k, columns]`."""
    sizes = [columns // width, k, *((1, width // 2) if in_halves else (width // 2, 1))]
    pairs, dim = graph.reshape(pairs, sizes), 2 if in_halves else 3
    sizes[dim] = 2
    levels = graph.concat([pairs & 15, pairs >> 4], dim, tuple(map(Expr.of, sizes)))
    return graph.reshape(graph.swap(levels, 0, 1), [k, columns])


@cache
def _int4_layout() -> tuple[int, bool]:
    """How wide a block is, and whether a byte's columns are half a block apart, and not neighbours.

    Both depend on the vector instructions that PyTorch has chosen, so it is asked to pack a sample.
    """
    with unset_fake_temporarily(), torch.utils._python_dispatch._disable_current_modes():
        levels = (torch.arange(128 * 32, dtype=torch.int32, device="cpu") ** 2 % 8191 % 16).view(128, 32)
        packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(levels, 1).flatten()
        for width, in_halves in product((16, 32, 64), (False, True)):
            blocks = levels.view(-1, width, 32).mT
            low, high = blocks.chunk(2, -1) if in_halves else (blocks[..., ::2], blocks[..., 1::2])
            if torch.equal(packed, (low + 16 * high).flatten().to(packed.dtype)):
                return width, in_halves
    raise Unsupported("this processor's layout of packed weights")
