"""From the values that `main` returns to what its caller gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import BlockArgument, SSAValue

from toroid.backends.runtime.arrays import Arrays
from toroid.backends.runtime.signature import Sizes
from toroid.dialects.core.boundary import AliasBase
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import SizeType, layout_of


def delivered(
    entry: Entry, arrays: Arrays, arguments: Sequence[Any], sizes: Sizes, copy_of: Callable[[SSAValue], Any]
) -> list[Any]:
    """Makes the aliases and overwrites the arguments. `copy_of` gives a new array with a value's type and elements."""
    returned, overwrites = entry.returns.operands, entry.overwrites
    aliased = dict.fromkeys(value.owner.operands[0] for value in returned if isinstance(value.owner, AliasBase))
    roots = {root: arguments[root.index] if isinstance(root, BlockArgument) else copy_of(root) for root in aliased}
    unclaimed = {root for root in roots if not isinstance(root, BlockArgument)}
    results: list[Any] = []
    for at, value in enumerate(returned):
        if isinstance(value.owner, AliasBase) and value in returned[:at]:
            results.append(results[returned.index(value)])
        elif isinstance(alias := value.owner, AliasBase):
            offset = alias.offset.data.evaluate(sizes)
            results.append(arrays.alias(roots[alias.operands[0]], offset, *layout_of(value).evaluate(sizes)))
        elif isinstance(value.type, SizeType):
            results.append(value.type.data.evaluate(sizes))
        elif value in unclaimed and at not in overwrites:
            unclaimed.remove(value)
            results.append(roots[value])
        else:
            results.append(copy_of(value))
    for result, argument in overwrites.items():
        arrays.copy(results[result], arguments[argument])
    return [result for at, result in enumerate(results) if at not in overwrites]
