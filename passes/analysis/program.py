"""Facts about a program, for pass authors. `toroid.extend` exports them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from toroid.dialects import elem, graph, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import count
from toroid.dialects.host.memory_plan import Life
from toroid.dialects.index import ZERO, Expr, Ranges
from toroid.passes.analysis.nests import accesses, ranges_of
from toroid.passes.host.order_kernels import Dependences
from toroid.passes.loop.fusion_cost import bytes_of, bytes_read
from toroid.passes.rewriting import tensors_read


@dataclass(frozen=True)
class Access:
    tensor: SSAValue
    """As `main` knows it."""
    index: tuple[Expr, ...]


@dataclass(frozen=True)
class Counts:
    operations: int
    """On single elements, by the costs in the function table. A multiply-add of a product is two."""
    bytes_read: int
    """If no element is fetched twice."""
    bytes_written: int


def reads(nest: loop.NestOp) -> list[Access]:
    """The loads from other ops' tensors."""
    loads = (op for op in accesses(nest) if isinstance(op, loop.LoadOp) and not loop.is_internal(op.source))
    return [Access(op.source, op.index.data) for op in loads]


def writes(nest: loop.NestOp) -> list[Access]:
    """The stores and updates of the nest's results."""
    results: dict[SSAValue, SSAValue] = dict(zip(nest.block.args, nest.results, strict=True))
    stores = (op for op in accesses(nest) if not isinstance(op, loop.LoadOp) and op.tensor in results)
    return [Access(results[op.tensor], op.index.data) for op in stores]


def ranges(nest: loop.NestOp) -> Ranges:
    """Of all the nest's axes: ask it for an `interval`, or whether it `proves` that an expression is at least zero."""
    return ranges_of(nest)


def dependences(module: ModuleOp) -> dict[Operation, list[Operation]]:
    """For each op of `main`, those that must run before it: for their results, or to keep effects in order."""
    return Dependences(Entry(module)).before


def liveness(module: ModuleOp) -> dict[SSAValue, Life]:
    """For each value of `main`, the positions of its maker and of its last reader. An argument is made at -1."""
    block = Entry(module).block
    lives: dict[SSAValue, Life] = dict.fromkeys(block.args, Life(-1, -1))
    for at, op in enumerate(block.ops):
        lives.update({value: Life(lives[value].first, at) for value in tensors_read(op)})
        lives.update(dict.fromkeys(op.results, Life(at, at)))
    return lives


def counts(nest: loop.NestOp, module: ModuleOp, sizes: Mapping[str, int] | None = None) -> Counts:
    """For these sizes, or else typical ones."""
    entry = Entry(module)
    entry.hints.update(sizes or {})
    written = sum(bytes_of(result, entry) for result in nest.results)
    return Counts(int(_operations(nest).evaluate(entry.hints)), sum(bytes_read(nest, entry).values()), written)


class Traffic(NamedTuple):
    moved: int
    """What the nests and the library calls of `main` read and write, each tensor once for each of them."""
    least: int
    """What the arguments and the results alone come to."""


def traffic(module: ModuleOp) -> Traffic:
    """In bytes, for typical sizes."""
    entry, moved, read = Entry(module), 0, Counter[SSAValue]()
    for op in entry.block.ops:
        if isinstance(op, loop.NestOp | graph.ExternOp):
            own = bytes_read(op, entry) if isinstance(op, loop.NestOp) else {x: bytes_of(x, entry) for x in op.operands}
            moved += sum(own.values()) + sum(bytes_of(x, entry) for x in op.results)
            read.update(own)
    given = sum(min(size, bytes_of(x, entry)) for x, size in read.items() if x.owner is entry.block)
    made = (x for x in entry.returns.operands if isinstance(x.owner, loop.NestOp | graph.ExternOp))
    return Traffic(moved, given + sum(bytes_of(x, entry) for x in made))


def _operations(op: Operation) -> Expr:
    if isinstance(op, loop.ContractOp):
        return 2 * count(op.axes.data)
    inside = sum((_operations(inner) for region in op.regions for inner in region.block.ops), ZERO)
    if isinstance(op, loop.Loop):
        return (inside + (0 if isinstance(op, loop.NestOp) else len(op.results))) * count(op.axes.data)
    return inside + (op.FUNCTION.cost if isinstance(op, elem.ApplyOp) else 0)
