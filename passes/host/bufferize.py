"""Give every tensor a buffer. This is the only pass that turns values into memory.

    %a = kernel.call @f(%x) : f32[8]                    %a = host.alloc : buffer f32[8]
    %b = kernel.call @g(%a) in_place [0, 0]      =>     host.launch @f(%x, %a)
    func.return %b                                      host.launch @g(%a, %a)
                                                        func.return %a

A kernel writes over a tensor only if that tensor is the program's own or was donated to it, is dead afterwards, and
the kernel either does not read it or allows the pair in place. So does a custom operator that writes to an argument.
A result that is returned also takes any dead donated argument of its type. Each result of `main` is a buffer of its
own, unless it is an alias or overwrites an argument.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from toroid.dialects import graph, host, kernel
from toroid.dialects.core.boundary import LibraryCall
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.op import Op
from toroid.dialects.core.types import BufferType, Layout, TensorType, layout_of
from toroid.dialects.host.memory_plan import spare_arguments
from toroid.passes.context import supports
from toroid.passes.rewriting import erase, insert_before, replace_results

_HOST_TWINS: dict[type[Operation], type[Op]] = {
    graph.EmptyOp: host.AllocOp,
    graph.LiteralOp: host.LiteralOp,
    graph.CollectiveOp: host.CollectiveOp,
    graph.WaitOp: host.WaitOp,
    graph.InspectOp: host.InspectOp,
    kernel.ForeignOp: host.ForeignOp,
    graph.SeedOp: host.SeedOp,
    graph.TransferOp: host.TransferOp,
    graph.ItemOp: host.ItemOp,
    graph.CallOp: host.CallOp,
    graph.PrepareOp: host.PrepareOp,
    graph.CondOp: host.CondOp,
    graph.WhileOp: host.WhileOp,
    graph.ForOp: host.ForOp,
    graph.AliasOp: host.AliasOp,
}


@dataclass(frozen=True)
class Bufferize(ModulePass):
    """Turn tensors into buffers, and kernel calls into launches."""

    name = "bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        types = [*entry.block.arg_types, *(t for each in entry.block.ops for t in each.result_types)]
        if any(isinstance(each, TensorType) for each in types):
            _drop_barriers(entry)
            _Bufferizer(entry, in_place=supports(op, "in-place")).run()
            _free_after_last_use(entry)


def _drop_barriers(entry: Entry) -> None:
    """One whose result is aliased stays, to become a copy."""
    for op in entry.block.ops:
        if isinstance(op, graph.BarrierOp) and not graph.is_aliased(op.result) and not graph.is_aliased(op.input):
            replace_results(op, op.operands)


def _as_buffer(value_type: Attribute) -> Attribute:
    return BufferType(value_type.layout) if isinstance(value_type, TensorType) else value_type


class _Bufferizer:
    def __init__(self, entry: Entry, *, in_place: bool) -> None:
        self.entry, self.in_place = entry, in_place
        for argument in entry.block.args:
            Rewriter.replace_value_with_new_type(argument, _as_buffer(argument.type))
        self.buffers: dict[SSAValue, SSAValue] = {argument: argument for argument in entry.block.args}
        self.last_user = {value: op for op in entry.block.ops for value in op.operands}
        self.position = {op: at for at, op in enumerate(entry.block.ops)}
        results = entry.returns.operands
        self.overwritten = {results[result]: entry.block.args[at] for result, at in entry.overwrites.items()}
        self.donated = set(spare_arguments(entry))
        self.dead_donations: dict[Layout, list[SSAValue]] = defaultdict(list)

    def run(self) -> None:
        old = [op for op in self.entry.block.ops if op.dialect_name() not in ("host", "func")]
        for op in reversed(old):
            self._pass_target_back(op)
        for op in old:
            if isinstance(op, kernel.CallOp):
                self._launch(op)
            elif isinstance(op, graph.ExternOp):
                self._extern(op)
            elif isinstance(op, graph.BarrierOp):
                self.buffers[op.result] = self._copy(self.buffers[op.input], op)
            elif type(op) in _HOST_TWINS:
                self._twin(op)
            else:
                raise CompileError(f"bufferize: {op.name} must be lowered and tiled first", op)
            self._collect_donations(op)
        self._return()
        for op in reversed(old):
            erase(op)
        self.entry.func.update_function_type()

    def _pass_target_back(self, op: Operation) -> None:
        """Where a chain of updates ends in an argument, each of them may be made there."""
        for result, base in self._updates(op).items():
            if result in self.overwritten and not graph.is_aliased(result) and isinstance(base, OpResult):
                self.overwritten[base] = self.overwritten[result]

    def _updates(self, op: Operation) -> dict[SSAValue, SSAValue]:
        """The results that are the new value of an operand whose old one nothing needs, each with that operand."""
        if isinstance(op, kernel.CallOp):
            pairs = [(op.results[at], op.operands[position]) for at, position in op.bases.items()]
            sole = [(result, base) for result, base in pairs if [x for _, x in pairs].count(base) == 1]
            return {result: base for result, base in sole if self._may_overwrite(op, result, base)}
        if not isinstance(op, graph.ExternOp) or not self.in_place:
            return {}
        pairs = [(op.results[at], op.operands[x]) for at, x in op.template.updates(len(op.results)).items()]
        alike = [(result, base) for result, base in pairs if layout_of(base) == layout_of(result)]
        return {y: x for y, x in alike if self.last_user[x] is op and list(op.operands).count(x) == 1}

    def _extern(self, op: graph.ExternOp) -> None:
        """An operator that writes to a tensor gets the tensor itself, if that is the program's to write."""
        taken = {}
        for result, base in self._updates(op).items():
            buffer, target = self.buffers[base], self.overwritten.get(result)
            is_spare = isinstance(buffer.owner, host.AllocOp) or buffer in self.donated
            if (is_spare or (buffer is target and not graph.is_aliased(result))) and not graph.is_aliased(base):
                taken[result] = buffer
        returned = [result for result in op.results if result not in taken]
        dropped = [result.index for result in op.results if result in taken]
        call = op.template.in_place(len(op.results), dropped) if taken else op.call.data
        operands, types = [self.buffers[x] for x in op.operands], [_as_buffer(x.type) for x in returned]
        insert_before(op, twin := host.ExternOp.make(operands, types, call=call, binds=op.binds.data))
        self.buffers.update(taken)
        self.buffers.update(zip(returned, twin.results, strict=True))

    def _collect_donations(self, op: Operation) -> None:
        """Note the donated arguments that are dead after an op."""
        taken = {self.buffers[result] for result in op.results}
        for value in dict.fromkeys(op.operands):
            buffer = self.buffers[value]
            dead = self.last_user[value] is op and buffer not in taken and not graph.is_aliased(value)
            if dead and buffer in self.donated:
                self.dead_donations[layout_of(buffer)].append(buffer)

    def _twin(self, op: Operation) -> None:
        operands = [self.buffers[operand] for operand in op.operands]
        types = [_as_buffer(each) for each in op.result_types]
        twin = _HOST_TWINS[type(op)].create(operands=operands, result_types=types, properties=op.properties)
        insert_before(op, twin)
        self.buffers.update(zip(op.results, twin.results, strict=True))
        if isinstance(op, graph.LiteralOp) and graph.is_aliased(op.result):
            self.buffers[op.result] = self._copy(twin.results[0], op)

    def _launch(self, op: kernel.CallOp) -> None:
        taken: set[SSAValue] = set()
        for result in op.results:
            victim = next(
                (v for v in self._victims(op, result) if v not in taken and self._may_overwrite(op, result, v)), None
            )
            if victim is None:
                returned = self.last_user.get(result) is self.entry.returns and not graph.is_aliased(result)
                spares = self.dead_donations[layout_of(result)] if returned else []
                self.buffers[result] = spares.pop() if spares else self._alloc(result, op)
            else:
                self.buffers[result] = self.buffers[victim]
                taken.add(victim)
            base = self.buffers[op.operands[op.bases[result.index]]] if result.index in op.bases else None
            if base is not None and base is not self.buffers[result]:
                insert_before(op, host.CopyOp.make([base, self.buffers[result]]))
        buffers = [self.buffers[value] for value in (*op.operands, *op.results)]
        insert_before(op, host.LaunchOp.make(buffers, callee=op.callee.data))

    def _victims(self, op: kernel.CallOp, result: OpResult) -> list[SSAValue]:
        """The values whose memory a result might take, best first."""
        victims: list[SSAValue] = []
        if result in self.overwritten and not graph.is_aliased(result):
            victims.append(self.overwritten[result])
        for operand in (op.operands[at] for written, at in op.pairs if written == result.index):
            spare = isinstance(self.buffers[operand].owner, host.AllocOp) or self.buffers[operand] in self.donated
            if spare and not graph.is_aliased(operand):
                victims.append(operand)
        return victims

    def _may_overwrite(self, op: kernel.CallOp, result: OpResult, victim: SSAValue) -> bool:
        dead = self.position[self.last_user.get(victim, op)] <= self.position[op]
        reads = (at for at, value in enumerate(op.operands) if value is victim)
        return dead and all(self.in_place and (result.index, at) in op.pairs for at in reads)

    def _alloc(self, like: SSAValue, before: Operation) -> SSAValue:
        alloc = host.AllocOp.make([], [BufferType(layout_of(like))])
        insert_before(before, alloc)
        return alloc.result

    def _copy(self, source: SSAValue, before: Operation) -> SSAValue:
        if layout_of(source).overlaps:
            raise CompileError("bufferize: can't return a tensor whose elements overlap; use graph.alias", before)
        copy = self._alloc(source, before)
        insert_before(before, host.CopyOp.make([source, copy]))
        return copy

    def _return(self) -> None:
        returns, arguments, overwrites = self.entry.returns, self.entry.block.args, self.entry.overwrites
        buffers = [self.buffers.get(value, value) for value in returns.operands]
        # Every read of an argument comes before the first write to one.
        seen: set[SSAValue] = set()
        for at, buffer in enumerate(buffers):
            if at in overwrites:
                shared = isinstance(buffer, BlockArgument) and buffer.index != overwrites[at]
            else:
                borrowed = isinstance(buffer, BlockArgument) and buffer not in self.donated
                shared = buffer in seen or borrowed or isinstance(buffer.owner, host.LiteralOp)
                seen.add(buffer)
            if shared and isinstance(buffer.type, BufferType) and not isinstance(buffer.owner, host.AliasOp):
                buffers[at] = self._copy(buffer, returns)
        for at, argument in overwrites.items():
            if buffers[at] is not arguments[argument]:
                insert_before(returns, host.CopyOp.make([buffers[at], arguments[argument]]))
                buffers[at] = arguments[argument]
        returns.operands = buffers


def _free_after_last_use(entry: Entry) -> None:
    seen: set[SSAValue] = set()
    for op in list(reversed(entry.block.ops)):
        for value in reversed([*op.operands, *op.results]):
            if value not in seen and isinstance(value.owner, host.AllocOp | LibraryCall):
                holds_size = any(host.is_bounded_item(use.operation) for use in value.uses)
                kept = op is entry.returns or graph.is_aliased(value) or holds_size
                if not kept:
                    free = host.FreeOp.make([value])
                    free.location = op.location
                    entry.block.insert_op_after(free, op)
            seen.add(value)
