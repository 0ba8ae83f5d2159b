"""What is searched: the structure of a whole program, and the loops of each of its kernels."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import kernel, loop, schedule
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Int, Text, count
from toroid.dialects.core.types import TileType
from toroid.dialects.io.text import parse_schedule
from toroid.passes import pipeline
from toroid.passes.analysis.nests import all_nests
from toroid.passes.analysis.program import counts
from toroid.passes.choices import Choices
from toroid.passes.context import Decision, PassContext, choices_of
from toroid.passes.cpu.tile_cpu import TileForCpu
from toroid.passes.extract import extracted
from toroid.passes.steps.draft import changes_program
from toroid.passes.steps.names import Names
from toroid.tuning.knobs import Knobs

Blocks = Sequence[schedule.NestOp]

_OF_STRUCTURE = (
    *("packs_ahead", "strip_length", "computes_per_strip", "product_strip", "recomputes_product"),
    *("split_factor", "product_pieces", "splits_axis", "pools_in_product", "pooling_strip"),
)
_OF_LOOPS = (
    "matmul_blocking",
    "stream_tile",
    "turns_squares",
    "unpacked_rows",
    "parts_images",
    "column_blocks",
    "scales_once",
)
"""The questions to `Choices` whose answers end up in a schedule."""


@dataclass(frozen=True)
class Compiled:
    module: ModuleOp
    decisions: Sequence[Decision]

    @cached_property
    def text(self) -> str:
        return "\n".join(map(str, self.decisions))

    def features(self) -> dict[str, float]:
        """The numbers in the steps, and how many lanes of each op a kernel's loops run, at typical sizes."""
        found, entry = Counter[str](), Entry(self.module)
        for step in (step for decision in self.decisions for step in decision.block.steps):
            found[step.name] += 1
            found.update({f"{step.name}.{key}": x.data for key, x in step.properties.items() if isinstance(x, Int)})
        for function in kernel.kernels_of(self.module).values():
            found["programs"] += entry.estimate(count(function.grid.data))
            for op in function.block.walk():
                found[op.name] += 1
                found[f"{op.name}.lanes"] += sum(math.prod(t.shape) for t in op.result_types if isinstance(t, TileType))
        return dict(found)


class Space(ABC):
    def __init__(self, name: str, module: ModuleOp, passes: Sequence[ModulePass], context: PassContext) -> None:
        self.name, self.module, self.passes, self.context = name, module, passes, context
        self.choices = choices_of(context, module)

    @abstractmethod
    def blocks(self, knobs: Knobs) -> Blocks:
        """The schedule that the knobs' settings stand for."""

    def compiled(
        self, blocks: Blocks, choices: Choices | None = None, passes: Sequence[ModulePass] | None = None
    ) -> Compiled:
        module, context = self.module.clone(), self.context.clone()
        schedule.attach(module, blocks)
        context.choices, context.journal = choices or self.choices, []
        pipeline.run(self.passes if passes is None else passes, context, module)
        return Compiled(module, context.journal)

    @property
    def tiler(self) -> int:
        return next(at for at, each in enumerate(self.passes) if isinstance(each, TileForCpu))


class ProgramSpace(Space):
    """The steps that move work between nests, and those that the user has stated."""

    def __init__(self, module: ModuleOp, passes: Sequence[ModulePass], context: PassContext, stated: Blocks) -> None:
        super().__init__("the program", module, passes, context)
        self.stated, self._usual = stated, list[schedule.NestOp]()
        self._usual = self._written(self.stated, self.choices)

    def _written(self, stated: Blocks, choices: Choices) -> list[schedule.NestOp]:
        """The heuristics' blocks, as far as they change the program."""
        blocks, taken = [], {_key(block) for block in stated}
        for block in (
            decision.block for decision in self.compiled(stated, choices, self.passes[: self.tiler + 1]).decisions
        ):
            last = max(
                (at for at, step in enumerate(block.steps, 1) if changes_program(step) or block.during.data), default=0
            )
            if last and _key(block) not in taken:
                steps = (step.clone() for step in block.steps[:last])
                blocks.append(schedule.NestOp.of(block.nest.data, steps, block.during.data, ["optional"]))
        taken.update(map(_key, blocks))
        # Where the heuristics now take no step, an empty block keeps the usual ones from taking theirs.
        dropped = (block for block in self._usual if _key(block) not in taken)
        return [*blocks, *(schedule.NestOp.of(x.nest.data, [], x.during.data, ["optional"]) for x in dropped)]

    def blocks(self, knobs: Knobs) -> Blocks:
        stated = [knobs.edited(block, is_users=True) for block in self.stated]
        blocks = [*stated, *map(knobs.edited, self._written(stated, knobs.steering(self.choices, _OF_STRUCTURE)))]
        taken = {block.nest.data for block in blocks if not block.during.data}
        for consumer, placements in self._placements(blocks).items():
            if consumer not in taken and (step := knobs.choose(f"{consumer} computes", "", lambda _, x=placements: x)):  # type: ignore[misc]
                blocks.append(_block(consumer, step))
        return blocks

    def _before_tiler(self, blocks: Blocks) -> ModuleOp:
        return self.compiled(blocks, passes=self.passes[: self.tiler]).module

    def _placements(self, blocks: Blocks) -> dict[str, list[str]]:
        """For each nest, the steps that would take in a producer which nothing else reads."""
        names, found = Names(self._before_tiler(blocks)).of, dict[str, list[str]]()
        for nest, name in names.items():
            for value in nest.inputs() if name.number == 1 else ():
                is_private = all(
                    nest.is_ancestor(use.operation) for x in getattr(value.owner, "results", ()) for use in x.uses
                )
                if isinstance(value.owner, loop.NestOp) and is_private:
                    producer = Text(names[value.owner].usual).short()
                    steps = found.setdefault(name.usual, [])
                    steps.append(f"inline {producer}")
                    steps += (f"compute_at {producer} at {axis.name} as part" for axis in nest.axes.data[:2])
        return found

    def kernels(self, blocks: Blocks) -> Iterator[tuple[KernelSpace, int]]:
        """Each distinct nest that the blocks leave to the tiler's heuristics, and how many there are of it."""
        module = self._before_tiler(blocks)
        names = Names(module).of
        stated = [block for block in blocks if not block.during.data]
        steps = (step for block in stated for step in block.steps)
        moved = {step.producer.data for step in steps if isinstance(step, schedule.ComputeAtOp | schedule.InlineOp)}
        taken, uses = moved | {block.nest.data for block in stated}, Counter(name.shared for name in names.values())
        for nest, name in names.items():
            if name.number == 1 and taken.isdisjoint(name.spellings):
                piece = extracted(Entry(module), [nest])
                label = name.usual if uses[name.shared] == 1 else name.shared
                yield KernelSpace(label, piece, self.passes[self.tiler :], self.context), uses[name.shared]


class KernelSpace(Space):
    """One nest, as a program of its own."""

    @cached_property
    def _nest(self) -> loop.NestOp:
        return all_nests(Entry(self.module))[0]

    @property
    def demands(self) -> dict[str, float]:
        return dict(vars(counts(self._nest, self.module)))

    def blocks(self, knobs: Knobs) -> Blocks:
        name = Names(self.module).of[self._nest].usual
        first = knobs.choose("first steps", "", lambda _: self._openings())
        stated = [_block(name, first)] if first else []
        written = self.compiled(stated, knobs.steering(self.choices, _OF_LOOPS), self.passes[:1]).decisions
        return [knobs.edited(decision.block) for decision in written]

    def _openings(self) -> Iterator[str]:
        """Other ways to begin, which the heuristics complete. A product has its own knobs."""
        loops = [op for op in self._nest.walk() if isinstance(op, loop.Loop)]
        lanes, entry = self.choices.target.vector_bytes // 4, Entry(self.module)
        if any(isinstance(op, loop.ContractOp) for op in loops):
            return
        axes = [axis.name for op in loops for axis in op.axes.data if entry.estimate(axis.extent) >= lanes // 2]
        own = [name for name in self._nest.defines_inside() if name in axes][-3:]
        yield from (f"vectorize {name} lanes {width}" for name in axes[-6:] for width in (lanes, 4 * lanes))
        for rows, columns in itertools.permutations(own, 2):
            yield from (f"vectorize {rows} lanes {n} dim 1; vectorize {columns} lanes {lanes}" for n in (4, lanes))
        for outer, inner in itertools.pairwise(own):
            yield f"reorder [{inner}, {outer}]"
            splits = f"split {outer} by 32 into [top, row]; split {inner} by 128 into [left, column]"
            yield f"{splits}; reorder [top, left, row, column]"


def _key(block: schedule.NestOp) -> tuple[str, str]:
    return block.nest.data, block.during.data


def _block(name: str, steps: str) -> schedule.NestOp:
    """From steps that are parted by semicolons, without the name of their dialect."""
    lines = "".join(f"schedule.{step}\n" for step in steps.split("; "))
    return parse_schedule(f"schedule.nest {Text(name).short()} {{\n{lines}}}", "<search>")[0]
