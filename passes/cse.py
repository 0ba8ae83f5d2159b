"""Compute each tensor once.

    %a = elem.exp %x                 %a = elem.exp %x
    %b = elem.exp %x          =>     %c = elem.add %a, %a
    %c = elem.add %a, %b

Extern calls are never merged: two draws of random numbers look alike. Nor are tensors that results alias,
since merging them would make separate results share memory.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects.core.boundary import AliasBase
from toroid.dialects.core.entry import Entry
from toroid.dialects.graph import is_aliased
from toroid.passes.rewriting import is_pure, replace_results


@dataclass(frozen=True)
class CommonSubexpressions(ModulePass):
    """Merge ops that compute the same tensors."""

    name = "cse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        seen: dict[Hashable, Operation] = {}
        for each in Entry(op).block.ops:
            if is_pure(each) and not isinstance(each, AliasBase) and not any(map(is_aliased, each.results)):
                shape, inputs = structure(each)
                first = seen.setdefault((shape, inputs), each)
                if first is not each:
                    replace_results(each, first.results)


def structure(root: Operation) -> tuple[Hashable, tuple[SSAValue, ...]]:
    """A key that is equal for ops that do the same to their inputs, and those inputs in order of first use."""
    numbers: dict[SSAValue, int] = {}
    inputs: list[SSAValue] = []

    def number(value: SSAValue) -> int:
        if value not in numbers:
            inputs.append(value)
            numbers[value] = -len(inputs)
        return numbers[value]

    def describe(op: Operation) -> Hashable:
        operands = tuple(map(number, op.operands))
        blocks = []
        for region in op.regions:
            numbers.update({argument: len(numbers) + at for at, argument in enumerate(region.block.args)})
            blocks.append(tuple(map(describe, region.block.ops)))
        numbers.update({result: len(numbers) + at for at, result in enumerate(op.results)})
        return op.name, operands, tuple(sorted(op.properties.items())), op.result_types, tuple(blocks)

    return (describe(root), tuple(value.type for value in inputs)), tuple(inputs)
