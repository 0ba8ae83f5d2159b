"""Move what depends only on frozen arguments into a program that runs once for each set of them.

    func.func @main(%x, %w {toroid.frozen})            builtin.module @prepare { ... the nest of %w ... }
      %scale = loop.nest ... 1 / sqrt(%w[i])     =>    func.func @main(%x, %w {toroid.frozen})
      %y = loop.nest ... %x[i, j] * %scale[j]            %scale = graph.prepare %w callees [prepare]

It does nothing unless `main` itself is marked `toroid.frozen`. Literals and iotas count as frozen too.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import graph, loop
from toroid.dialects.core.entry import VERSION, Entry, build_module
from toroid.dialects.core.subprograms import subprograms_of
from toroid.dialects.core.types import layout_of
from toroid.passes.analysis.nests import names_used
from toroid.passes.loop.fusion_cost import bytes_of
from toroid.passes.rewriting import erase, insert_before, tensors_read

_SMALL_BYTES = 1 << 22
"""What is kept may be this large, or a few times larger than what it is made from."""


@dataclass(frozen=True)
class HoistFrozen(ModulePass):
    """Compute once what depends only on frozen arguments."""

    name = "hoist-frozen"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        frozen = frozen_tensors(entry)
        hoisted = [each for each in entry.block.ops if each.results and each.results[0] in frozen]
        if all(isinstance(each, graph.LiteralOp) for each in hoisted):
            return
        inside = {inner for each in hoisted for inner in each.walk()}
        kept = [x for each in hoisted for x in each.results if any(use.operation not in inside for use in x.uses)]
        arguments = list(
            dict.fromkeys(x for each in hoisted for x in tensors_read(each) if isinstance(x, BlockArgument))
        )
        block = Block(arg_types=[x.type for x in arguments])
        values: dict[SSAValue, SSAValue] = dict(zip(arguments, block.args, strict=True))
        for each in hoisted:
            block.add_op(each.clone(values))
        body = build_module(block, [values[x] for x in kept], {}, {})
        names = (f"prepare{number or ''}" for number in itertools.count())
        body.sym_name = StringAttr(name := next(each for each in names if each not in subprograms_of(op)))
        del body.attributes[VERSION]
        op.body.block.insert_op_before(body, entry.func)
        call = graph.PrepareOp.make(arguments, [x.type for x in kept], callees=(name,))
        insert_before(entry.block.first_op or entry.returns, call)
        for old_value, result in zip(kept, call.results, strict=True):
            old_value.replace_all_uses_with(result)
        for each in reversed(hoisted):
            erase(each)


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


def _is_only_loaded(tensor: SSAValue) -> bool:
    """Then nothing outside the program can see it, or write to it."""

    def loads(op: Operation) -> bool:
        return isinstance(op, loop.LoadOp) or (isinstance(op, graph.BarrierOp) and _is_only_loaded(op.result))

    return all(loads(use.operation) for use in tensor.uses)
