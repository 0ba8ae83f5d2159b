"""The names by which a schedule knows nests.

A nest is named for what it computes and for its extents, as in `matmul_add_128x384_384`, where a symbolic extent is
`n`. Equal nests share the name, so one block serves every equal layer of a model, and `NAME#2` is the second of them
alone. Nests that differ but would have one name get `_b`, `_c` and so on. A nest whose result has a name of the user's,
such as `%blur_y`, goes by that too. In a body of control flow, the body's name and a slash come first.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from toroid.dialects import elem, loop, schedule
from toroid.dialects.core.entry import Entry
from toroid.passes.analysis.nests import all_nests
from toroid.passes.cse import structure

_INVENTED = re.compile(r"v\d+")
"""The names that tools give to values in order to follow them through the passes."""


@dataclass(frozen=True)
class Name:
    shared: str
    number: int
    """Among the equal nests, from one."""
    given: str = ""

    @property
    def own(self) -> str:
        return self.given or f"{self.shared}#{self.number}"

    @property
    def usual(self) -> str:
        return self.given or self.shared

    @property
    def spellings(self) -> list[str]:
        """The most particular first."""
        return list(dict.fromkeys([self.own, f"{self.shared}#{self.number}", self.shared]))


class Names:
    def __init__(self, module: ModuleOp) -> None:
        self.entry, self.prefix = Entry(module), prefix_of(module)
        self.of: dict[loop.NestOp, Name] = {}
        """It keeps the nests that are gone."""
        self._shared: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()
        self.refresh()

    def refresh(self) -> None:
        """Name the nests that are new."""
        new = [nest for nest in all_nests(self.entry) if nest not in self.of]
        hints = Counter(map(given_name, new))
        taken = {name.given for name in self.of.values()}
        for nest in new:
            key = structure(nest)[0]
            if key not in self._shared:
                stem = f"{self.prefix}{description(nest)}{_extents(nest)}"
                self._shared[key] = next(
                    name for at in range(len(self._uses) + 1) if (name := stem + _suffix(at)) not in self._uses
                )
            self._uses[shared := self._shared[key]] += 1
            hint = given_name(nest)
            is_usable = hint and hints[hint] == 1 and self.prefix + hint not in taken
            self.of[nest] = Name(shared, self._uses[shared], self.prefix + hint if is_usable else "")

    def listed(self) -> str:
        return ", ".join(dict.fromkeys(name.usual for name in self.of.values())) or "none"


def prefix_of(module: ModuleOp) -> str:
    outer = module.parent_op()
    return f"{prefix_of(outer)}{module.sym_name.data}/" if isinstance(outer, ModuleOp) and module.sym_name else ""


def placed_later(op: Operation) -> set[str]:
    """The results whose nests a stated step is going to move. Until then, they must stay apart from their readers."""
    steps = (step for block in schedule.blocks_of(op) for step in block.steps)
    producers = (step.producer.data for step in steps if isinstance(step, schedule.ComputeAtOp | schedule.InlineOp))
    return {name.rpartition("/")[2] for name in producers}


def given_name(nest: loop.NestOp) -> str:
    hints = (result.name_hint for result in nest.results)
    return next((hint for hint in hints if hint and not _INVENTED.fullmatch(hint)), "")


def _suffix(number: int) -> str:
    return "" if number == 0 else f"_{chr(ord('a') + number)}" if number < 26 else f"_z{number}"


def _extents(nest: loop.NestOp) -> str:
    """Those of the nest's own axes, and of its first inner loop."""
    inner = next((op for op in nest.block.walk() if isinstance(op, loop.Loop)), None)
    groups = (op.axes.data for op in (nest, inner) if op is not None and op.axes.data)
    return "".join("_" + "x".join("n" if e.constant is None else str(e) for _, e in axes) for axes in groups)


def description(nest: loop.NestOp) -> str:
    """A few words for what a nest does, to name its kernel in a profile."""
    words: dict[str, int] = {}
    for op in nest.block.walk():
        if isinstance(op, elem.ApplyOp):
            words[op.FUNCTION.name] = op.FUNCTION.cost - (op.FUNCTION.name == "cast")
        elif isinstance(op, loop.ForOp):
            kinds = (kind if kind.isidentifier() else "reduce" for kind in op.kinds.data)
            words.update({_REDUCTION_WORDS.get(kind, kind): 1000 for kind in kinds})
        elif type(op) in _WORDS:
            words[_WORDS[type(op)]] = 1000
    salient = sorted(words, key=lambda word: -words[word])[:3]
    return "_".join(word for word in words if word in salient) or ("copy" if nest.inputs() else "fill")


_REDUCTION_WORDS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
_WORDS: dict[type[Operation], str] = {
    loop.ContractOp: "matmul",
    loop.ScanOp: "scan",
    loop.SortOp: "sort",
    loop.SearchOp: "search",
    loop.UpdateOp: "scatter",
    loop.BindIndexOp: "index",
}
