"""The program round the nests that are being scheduled, for the steps that involve more than one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import fused_location
from toroid.dialects.core.instructions import Instruction
from toroid.dialects.core.target import target_of
from toroid.passes import rewriting
from toroid.passes.analysis.nests import all_nests
from toroid.passes.analysis.timeline import Timeline
from toroid.passes.steps.names import Names
from toroid.passes.steps.tree import Refused


class Program:
    def __init__(self, context: Context, module: ModuleOp, during: str = "", *, on_gpu: bool = False) -> None:
        """`during` is the pass that takes the steps, unless that is the tiler."""
        self.context, self.module, self.entry = context, module, Entry(module)
        self.during, self.on_gpu = during, on_gpu

    @cached_property
    def names(self) -> Names:
        return Names(self.module)

    @cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        return () if self.on_gpu else target_of(self.module).usable_instructions

    @cached_property
    def fixes_order(self) -> bool:
        return target_of(self.module).batch_invariant

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.entry)

    def changed(self, old: loop.NestOp, new: loop.NestOp) -> None:
        """Say that a step has changed the program. The nest that took the place of another takes its name too."""
        vars(self).pop("timeline", None)
        if "names" in vars(self):
            self.names.of.setdefault(new, self.names.of[old])
            self.names.refresh()

    def replace(self, old: loop.NestOp, new: loop.NestOp, absorbed: loop.NestOp | None) -> None:
        """An absorbed producer stays only for its other readers."""
        location = fused_location([old] if absorbed is None else [old, absorbed]) or old.location
        rewriting.replace(old, new)
        new.location = location
        if absorbed is not None and not any(map(rewriting.is_used, absorbed.results)):
            rewriting.erase(absorbed)

    def name_among(self, nest: loop.NestOp, others: Iterable[loop.NestOp]) -> str:
        """The most general name that tells a nest from some others."""
        name = self.names.of[nest]
        is_shared = any(other is not nest and self.names.of[other].shared == name.shared for other in others)
        return name.own if is_shared else name.usual

    def named_among(self, name: str, candidates: Sequence[loop.NestOp], what: str) -> loop.NestOp:
        """The first of that name."""
        for nest in candidates:
            if name in self.names.of[nest].spellings:
                return nest
        listed = ", ".join(dict.fromkeys(self.names.of[nest].usual for nest in candidates)) or "none"
        raise Refused(f'no nest named "{name}" {what}; those that do are {listed}')

    def producers(self, nest: loop.NestOp) -> list[loop.NestOp]:
        return list(dict.fromkeys(x.owner for x in nest.inputs() if isinstance(x.owner, loop.NestOp)))

    def producer_named(self, consumer: loop.NestOp, name: str) -> loop.NestOp:
        producer = self.named_among(name, self.producers(consumer), "makes an input of this one")
        if producer.is_scheduled:
            raise Refused(f'"{name}" is scheduled already')
        return producer

    def neighbours(self, nest: loop.NestOp) -> list[loop.NestOp]:
        """The other nests that read one of its inputs or results."""
        tensors = {*nest.inputs(), *nest.results}
        readers = {self.entry.block.find_ancestor_op_in_block(use.operation) for x in tensors for use in x.uses}
        return [other for other in all_nests(self.entry) if other in readers and other is not nest]
