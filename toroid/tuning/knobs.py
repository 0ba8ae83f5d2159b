"""The knobs of a schedule: the answers of the heuristics that wrote it, and the numbers in its steps.

An answer changes a schedule as a whole, as a product's blocking does. A number changes one step, and the steps after it
may then be refused.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import astuple, fields, is_dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from toroid.dialects import schedule
from toroid.dialects.core.fields import Int, Ints
from toroid.passes.choices import Choices
from toroid.passes.steps.writing import KNOB
from toroid.strategies import Settings, Value

V = TypeVar("V", bound=Value)

_NUMBERS = ("by", "lanes", "chunk", "elements", "distance", "pieces", "columns", "rows")
_OPTIONAL = (schedule.PrefetchOp, schedule.UnrollOp, schedule.PadOp, schedule.DistributeOp, schedule.StoreIntoOp)
_MOST_LANES = 128


class Knobs:
    """Gives each knob its setting as the schedule is made, and notes what else it could be."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.found = settings, dict[str, Sequence[Value]]()

    def choose(self, name: str, usual: V, others: Callable[[V], Iterable[V]]) -> V:
        value: Any = self.settings.get(name, usual)
        if type(value) is not type(usual):
            raise ValueError(f"the knob {name} takes a {type(usual).__name__}, and not {value!r}")
        if options := [each for each in dict.fromkeys([*others(value), usual]) if each != value]:
            self.found[name] = options
        chosen: V = value
        return chosen

    def steering(self, choices: Choices, questions: Collection[str]) -> Choices:
        """A copy whose answers to some questions are knobs."""
        steered = copy.copy(choices)
        for question in questions:
            setattr(steered, question, partial(self._answer, question, getattr(choices, question)))
        return steered

    def _answer(self, question: str, usual: Callable[..., Any], *arguments: Any) -> Any:
        flat = (
            x
            for each in arguments
            for x in (astuple(each) if is_dataclass(each) and not isinstance(each, type) else [each])
        )
        return self._varied(f"{question}({', '.join(map(str, flat))})", usual(*arguments))

    def _varied(self, name: str, answer: Any) -> Any:
        if isinstance(answer, bool):
            return self.choose(name, answer, lambda value: [not value])
        if isinstance(answer, int):
            return self.choose(name, answer, lambda value: [0, *_near(value)] if value else [16, 64])
        if isinstance(answer, tuple):
            return tuple(self._varied(f"{name}[{at}]", part) for at, part in enumerate(answer))
        if answer is None or not self.choose(name, True, lambda value: [not value]):
            return None
        parts = {
            part.name: self.choose(f"{name}.{part.name}", getattr(answer, part.name), _near) for part in fields(answer)
        }
        return replace(answer, **parts)

    def edited(self, block: schedule.NestOp, *, is_users: bool = False) -> schedule.NestOp:
        """If a user's block declares knobs, it has no others."""
        title = block.nest.data + (f" in {block.during.data}" if block.during.data else "")
        is_declared = is_users and any(key.startswith(KNOB) for step in block.steps for key in step.attributes)
        steps = []
        if is_users or not block.during.data or self.choose(title, True, lambda value: [not value]):
            for step in (step.clone() for step in block.steps):
                words = (step.properties[key].short() for key in islice(step._fields(), 1))  # type: ignore[attr-defined]
                name = " ".join([f"{title}:", step.name.removeprefix("schedule."), *words])
                self._set_numbers(name, step, is_declared=is_declared)
                if is_users or not isinstance(step, _OPTIONAL) or self.choose(name, True, lambda value: [not value]):
                    steps.append(step)
        return schedule.NestOp.of(block.nest.data, steps, block.during.data, block.flags.data)

    def _set_numbers(self, name: str, step: schedule.Step, *, is_declared: bool) -> None:
        for key, number in list(step.properties.items()):
            declared = step.attributes.pop(KNOB + key, None)
            if not isinstance(number, Int):
                continue
            if isinstance(declared, Ints):
                step.properties[key] = Int(self.choose(f"{name} {key}", number.data, lambda _, x=declared: x.data))  # type: ignore[misc]
            elif key in _NUMBERS and number.data and not is_declared:
                step.properties[key] = Int(
                    self.choose(f"{name} {key}", number.data, _lanes if key == "lanes" else _near)
                )


def _near(number: int) -> list[int]:
    if number <= 8:
        return [each for each in (number - 1, number + 1, 2 * number, number // 2) if each > 0]
    step = 8 if number >= 32 and number % 8 == 0 else 1
    return [max(int(number * factor) // step * step, 1) for factor in (0.25, 0.5, 0.75, 1.5, 2, 4)]


def _lanes(number: int) -> list[int]:
    return [each for each in (number // 2, 2 * number, 4 * number) if 2 <= each <= _MOST_LANES]
