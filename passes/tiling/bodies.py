"""Move the bodies of kernels into another kernel."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from xdsl.ir import Block

from toroid.dialects import kernel
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.op import Op
from toroid.dialects.index import Expr
from toroid.passes.rewriting import substitute_names


def unused_names(functions: Iterable[kernel.FuncOp], entry: Entry) -> Iterator[str]:
    """For the grid of a kernel that holds all these bodies."""
    inner = (op for each in functions for op in each.block.walk() if isinstance(op, Op))
    taken = {*entry.sizes, *(name for op in inner for name in (*op.defines(), *op.defines_inside()))}
    return (name for number in itertools.count() if (name := f"p{number or ''}") not in taken)


def move_body(function: kernel.FuncOp, position: Sequence[Expr], block: Block) -> None:
    """`position` is in the kernel's own grid."""
    substitute_names(function, dict(zip(function.defines_inside(), position, strict=True)))
    block.add_ops([function.block.detach_op(op) for op in list(function.block.ops)])
