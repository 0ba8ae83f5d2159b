"""Let the nests that make the parts of a concatenation, or the middle of a padded tensor, write straight into it.

`concatenation.py` and `padding.py` each have a before and after.
"""

from __future__ import annotations

from toroid.dialects import loop, schedule
from toroid.passes.steps.program import Program
from toroid.passes.steps.store_into.concatenation import Concatenation
from toroid.passes.steps.store_into.padding import Padding
from toroid.passes.steps.tree import Refused


def check(nest: loop.NestOp, step: schedule.StoreIntoOp, program: Program) -> Concatenation | Padding:
    if (found := Concatenation.of(nest, program.entry) or Padding.of(nest, program.entry)) is None:
        raise Refused("the nest must concatenate or pad a whole tensor that another nest can store anywhere")
    return found


def rewrite(
    nest: loop.NestOp, step: schedule.StoreIntoOp, found: Concatenation | Padding, program: Program
) -> loop.NestOp:
    """Returns the last of the nests that now fill the result."""
    last = found.rewrite(program.entry).owner
    assert isinstance(last, loop.NestOp)
    return last
