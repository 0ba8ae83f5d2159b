"""Move what depends only on frozen arguments into a program that runs once for each set of them.

    func.func @main(%x, %w {toroid.frozen})            builtin.module @prepare { ... the nest of %w ... }
      %scale = loop.nest ... 1 / sqrt(%w[i])     =>    func.func @main(%x, %w {toroid.frozen})
      %y = loop.nest ... %x[i, j] * %scale[j]            %scale = graph.prepare %w callees [prepare]

It does nothing unless `main` itself is marked `toroid.frozen`. Literals and iotas count as frozen too.
Each large weight has a call of its own, so that a copy that another compilation holds is found before the next is made.
Where `Choices.copies_weights` says no, panels of whole weights stay in `main`, and last only for their product.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.disjoint_set import DisjointSet

from toroid.dialects import graph, loop
from toroid.dialects.core.entry import VERSION, Entry, build_module
from toroid.dialects.core.subprograms import subprograms_of
from toroid.dialects.core.types import layout_of
from toroid.passes.analysis.contractions import Product, plain_load
from toroid.passes.analysis.nests import names_used
from toroid.passes.context import choices_of
from toroid.passes.cse import structure
from toroid.passes.loop.fusion_cost import bytes_of
from toroid.passes.rewriting import erase, insert_before, tensors_read

_SMALL_BYTES = 1 << 22
"""What is kept may be this large, or a few times larger than what it is made from."""
_SHARED_BYTES = 1 << 20


@dataclass(frozen=True)
class HoistFrozen(ModulePass):
    """Compute once what depends only on frozen arguments."""

    name = "hoist-frozen"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        frozen = frozen_tensors(entry)
        if not choices_of(ctx, op).copies_weights(weight_bytes(entry)):
            frozen -= {tensor for tensor in frozen if _is_panels(tensor, frozen)}
        hoisted = [each for each in entry.block.ops if each.results and each.results[0] in frozen]
        if all(isinstance(each, graph.LiteralOp) for each in hoisted):
            return
        names = (f"prepare{number or ''}" for number in itertools.count())
        unused = (name for name in names if name not in subprograms_of(op))
        known: dict[Hashable, str] = {}
        callees, operands, kept = list[str](), list[SSAValue](), list[SSAValue]()
        for group in _groups(hoisted, entry):
            body, takes, gives = _extracted(group)
            key = structure(Entry(body).func)
            if key not in known:
                known[key] = next(unused)
                body.sym_name = StringAttr(known[key])
                op.body.block.insert_op_before(body, entry.func)
            callees.append(known[key])
            operands += takes
            kept += gives
        call = graph.PrepareOp.make(operands, [x.type for x in kept], callees=tuple(callees))
        insert_before(entry.block.first_op or entry.returns, call)
        for old_value, result in zip(kept, call.results, strict=True):
            old_value.replace_all_uses_with(result)
        for each in reversed(hoisted):
            erase(each)


def _groups(hoisted: Sequence[Operation], entry: Entry) -> list[list[Operation]]:
    """The ops of each body. What is large and made from arguments alone gets one of its own."""
    linked = DisjointSet(hoisted)
    for op in hoisted:
        for source in tensors_read(op):
            if isinstance(source.owner, Operation):
                linked.union(op, source.owner)
    connected = defaultdict[Operation, list[Operation]](list)
    for op in hoisted:
        connected[linked.find(op)].append(op)

    def stands_alone(group: Sequence[Operation]) -> bool:
        is_large = any(bytes_of(x, entry) >= _SHARED_BYTES for op in group for x in op.results)
        return is_large and not any(isinstance(op, graph.LiteralOp) for op in group)

    alone = list(filter(stands_alone, connected.values()))
    placed = set(itertools.chain(*alone))
    rest = [op for op in hoisted if op not in placed]
    return [rest, *alone] if rest else alone


def _extracted(group: Sequence[Operation]) -> tuple[ModuleOp, list[SSAValue], list[SSAValue]]:
    """A module with copies of the ops, the arguments that it takes, and the values that its results stand for."""
    inside = {inner for op in group for inner in op.walk()}
    gives = [x for op in group for x in op.results if any(use.operation not in inside for use in x.uses)]
    takes = list(dict.fromkeys(x for op in group for x in tensors_read(op) if isinstance(x, BlockArgument)))
    block = Block(arg_types=[x.type for x in takes])
    values: dict[SSAValue, SSAValue] = dict(zip(takes, block.args, strict=True))
    for op in group:
        block.add_op(op.clone(values))
    body = build_module(block, [values[x] for x in gives], {}, {})
    del body.attributes[VERSION]
    return body, [*takes], [*gives]


def frozen_tensors(entry: Entry) -> set[SSAValue]:
    """The frozen arguments, and what can be made from them once and kept."""
    if not entry.is_frozen:
        return set()
    frozen = {x for x in entry.frozen if not layout_of(x).names and not layout_of(x).device}
    for op in entry.block.ops:
        if isinstance(op, loop.NestOp | graph.BarrierOp | graph.LiteralOp) and frozen.issuperset(tensors_read(op)):
            made, read = (sum(bytes_of(x, entry) for x in each) for each in (op.results, tensors_read(op)))
            modest = made <= 4 * read + _SMALL_BYTES or isinstance(op, graph.LiteralOp)
            if modest and names_used(op).isdisjoint(entry.sizes) and all(map(_is_only_loaded, op.results)):
                frozen.update(op.results)
    return frozen


def weight_bytes(entry: Entry) -> int:
    """Of the frozen arguments and the literals."""
    literals = [op.result for op in entry.block.ops if isinstance(op, graph.LiteralOp)]
    return sum(bytes_of(x, entry) for x in (*entry.frozen, *literals))


def _is_panels(tensor: SSAValue, frozen: Container[SSAValue]) -> bool:
    """Whether `pack` has made it of whole weights, for products that run in every call."""

    def is_operand(load: Operation) -> bool:
        nest = next(op for op in loop.enclosing(load) if isinstance(op, loop.NestOp))
        product = Product.with_columns(nest)
        is_read = product is not None and plain_load(product.op.rhs.block) is load and product.panel() is not None
        return is_read and nest.results[0] not in frozen

    users = [use.operation for use in tensor.uses]
    return isinstance(tensor.owner, loop.NestOp) and all(isinstance(x, loop.LoadOp) and is_operand(x) for x in users)


def _is_only_loaded(tensor: SSAValue) -> bool:
    """Then nothing outside the program can see it, or write to it."""

    def loads(op: Operation) -> bool:
        return isinstance(op, loop.LoadOp) or (isinstance(op, graph.BarrierOp) and _is_only_loaded(op.result))

    return all(loads(use.operation) for use in tensor.uses)
