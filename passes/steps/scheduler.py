"""Give each nest of a program its steps: those that the user has stated, or else those of a pass's heuristics."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from toroid.dialects import kernel, loop, schedule
from toroid.dialects.core.errors import CompileError
from toroid.passes.analysis.nests import all_nests, nests
from toroid.passes.context import Decision, settings_of
from toroid.passes.rewriting import erase
from toroid.passes.steps.draft import Draft, changes_program
from toroid.passes.steps.names import Name, prefix_of
from toroid.passes.steps.outline import outline
from toroid.passes.steps.program import Program
from toroid.passes.steps.tree import Refused

Heuristic = Callable[[Draft], None]


@dataclass(frozen=True)
class Stated:
    """What is left of a nest's blocks for the tiler, once the steps that change the program have been taken."""

    general: tuple[schedule.Step, ...] | None = None
    typical: tuple[schedule.Step, ...] | None = None


@dataclass
class _Record:
    loops: str
    steps: list[schedule.Step] = field(default_factory=list)
    typical: Sequence[schedule.Step] | None = None
    kernel: kernel.FuncOp | None = None
    is_stated: bool = False


class Scheduler(Program):
    def __init__(self, context: Context, module: ModuleOp, during: str = "", *, on_gpu: bool = False) -> None:
        super().__init__(context, module, during, on_gpu=on_gpu)
        self._journal = settings_of(context).journal
        self._blocks: dict[tuple[str, bool], schedule.NestOp] = {}
        self._used: set[schedule.NestOp] = set()
        self._rest: dict[loop.NestOp, Stated] = {}
        self._records: dict[Name, _Record] = {}
        prefix = prefix_of(module)
        for block in schedule.blocks_of(module):
            name = block.nest.data
            if block.during.data != during or not name.startswith(prefix) or "/" in name.removeprefix(prefix):
                continue
            if self._blocks.setdefault((name, "typical" in block.flags.data), block) is not block:
                raise CompileError(f'{block.name}: "{name}" has a block already', block)
        if self._blocks or self._journal is not None:
            self.names.refresh()  # before anything changes

    def block_for(self, nest: loop.NestOp, *, typical: bool = False) -> schedule.NestOp | None:
        spellings = self.names.of[nest].spellings if self._blocks else ()
        return next((self._blocks[name, typical] for name in spellings if (name, typical) in self._blocks), None)

    def run(
        self,
        heuristic: Heuristic,
        *,
        backwards: bool = False,
        renames: bool = False,
        then: Callable[[loop.NestOp], None] = lambda _: None,
    ) -> None:
        """All that a pass before the tiler does. `then` gets each nest after its steps, before the next one's."""
        for nest in nests(self.entry)[:: -1 if backwards else 1]:
            if nest.parent is not None:
                then(self._draft(nest, heuristic, len, renames=renames))
        self.refuse_unknown_names()
        self.finish()

    def place(self, heuristic: Heuristic, most: int | None = None) -> None:
        """For the tiler: take each nest's steps up to the last that changes the program, or its first `most` steps."""

        def count(steps: Sequence[schedule.Step]) -> int:
            if most is not None:
                return min(most, len(steps))
            return max((at for at, step in enumerate(steps, 1) if changes_program(step)), default=0)

        while waiting := [nest for nest in all_nests(self.entry) if nest not in self._rest]:
            for nest in reversed(waiting):
                if nest.parent is not None:
                    self._draft(nest, heuristic, count)

    def apply_stated(self, most: int) -> None:
        """Take the first steps of each of the tiler's blocks. Those for a kernel's second body are dropped."""
        self._journal = None
        self.place(lambda _: None, most)
        self.refuse_unknown_names()
        self.finish()

    def _draft(
        self,
        nest: loop.NestOp,
        heuristic: Heuristic,
        count: Callable[[Sequence[schedule.Step]], int],
        *,
        renames: bool = False,
    ) -> loop.NestOp:
        draft, general, typical = Draft(nest, self), self.block_for(nest), self.block_for(nest, typical=True)
        record = _Record("" if self._journal is None else outline(draft.tree), is_stated=general is not None)
        steps = () if general is None else tuple(general.steps)
        for step in steps[: count(steps)]:
            draft.follow(step)
        if draft.handed_to is not None:
            raise CompileError(f"{draft.handed_to.name}: only the tiler takes this step", draft.handed_to)
        if general is None and draft.is_untouched:
            heuristic(draft)
        try:
            draft.commit(renames=renames)
        except Refused as refusal:
            raise CompileError(f"{draft.taken[-1].name}: {refusal}", draft.taken[-1]) from None
        rest = None if general is None else steps[count(steps) :]
        self._rest[draft.op] = Stated(rest, None if typical is None else tuple(typical.steps))
        if self.during:
            self._use(nest)
        if self._journal is not None:
            self._records[self.names.of[nest]] = replace(record, steps=draft.taken)
        return draft.op

    def stated(self, nest: loop.NestOp) -> Stated:
        return self._rest.get(nest, Stated())

    def _use(self, nest: loop.NestOp) -> None:
        spellings = self.names.of[nest].spellings if self._blocks else ()
        self._used.update(block for (name, _), block in self._blocks.items() if name in spellings)

    def tiled(
        self,
        nest: loop.NestOp,
        function: kernel.FuncOp,
        steps: Sequence[schedule.Step],
        typical: Sequence[schedule.Step] | None,
    ) -> None:
        """Note the steps that made a nest's kernel, after those that `place` took."""
        if self._journal is not None and nest in self._rest:
            record = self._records[self.names.of[nest]]
            record.steps, record.typical, record.kernel = [*record.steps, *steps], typical, function

    def refuse_unknown_names(self) -> None:
        """For the tiler, a block counts only if its nest is still there after `place`."""
        for nest in () if self.during else all_nests(self.entry):
            self._use(nest)
        for block in self._blocks.values():
            if block not in self._used and "optional" not in block.flags.data:
                raise CompileError(f"{block.name}: {self._why_unused(block.nest.data)}", block)

    def finish(self) -> None:
        """Remove the blocks that have been taken, and tell the journal."""
        for block in self._blocks.values():
            erase(block)
        if not self.during and self.module.parent is None:
            _refuse_leftovers(schedule.blocks_of(self.module))
        if self._journal is not None:
            self._journal += self._decisions()

    def _why_unused(self, name: str) -> str:
        if any(name in each.spellings for each in self.names.of.values()):
            return f'"{name}" has been moved into another nest, so its steps belong in the block of that one'
        where = f" in {self.during}" if self.during else ""
        return f'there is no nest "{name}"{where}; the nests are {self.names.listed()}'

    def _decisions(self) -> Iterable[Decision]:
        """Equal nests share a block if they all took the same steps."""
        groups: dict[str, dict[Name, _Record]] = defaultdict(dict)
        for name in dict.fromkeys(self.names.of.values()):
            if name in self._records and (self.during or self._records[name].kernel is not None):
                groups[name.usual][name] = self._records[name]
        for usual, group in groups.items():
            alike = len({(_text(each.steps), _text(each.typical or ())) for each in group.values()}) == 1
            named = {usual: next(iter(group.values()))} if alike else {name.own: x for name, x in group.items()}
            for label, record in named.items():
                if record.steps or record.is_stated:
                    yield Decision(self._block(label, record.steps), record.loops, record.kernel)
                if record.typical is not None:
                    yield Decision(self._block(label, record.typical, "typical"), "", record.kernel)

    def _block(self, name: str, steps: Iterable[schedule.Step], *flags: str) -> schedule.NestOp:
        return schedule.NestOp.of(name, (step.clone() for step in steps), self.during, flags)


def _text(steps: Iterable[schedule.Step]) -> str:
    return repr([(step.name, step.properties) for step in steps])


def _refuse_leftovers(blocks: Iterable[schedule.NestOp]) -> None:
    for block in blocks:
        if "optional" not in block.flags.data:
            name, during = block.nest.data, block.during.data
            what = (
                f'no pass named "{during}" has taken steps before the tiler'
                if during
                else f'there is no body "{name.rpartition("/")[0]}"'
            )
            raise CompileError(f"{block.name}: {what}", block)
        erase(block)
