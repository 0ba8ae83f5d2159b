"""Steps for weights that share bytes or words, and are read where they lie.

    for (terms < 1024)                    for (run < 32, field < 2 unrolled, cell < 16)
      if (terms mod 32 < 16)       =>       %w[16*run + cell] & 15, and then the same >> 4
        %w[...] & 15 ...

In each copy of the body, the branch and the shift are settled. The copies share a load.
"""

from __future__ import annotations

from typing import NamedTuple

from toroid.passes.analysis.bit_fields import BitFields
from toroid.passes.steps.draft import Draft


class FieldAxes(NamedTuple):
    vectors: list[str]
    """They count through the vectors of elements."""
    field: str
    cell: str
    """It runs along one vector."""


def split_fields(draft: Draft, terms: str, fields: BitFields, lanes: int) -> FieldAxes:
    run, rest, field, cells, vector, cell = draft.fresh("run", "rest", "field", "cells", "vector", "cell")
    if fields.apart == 1:
        draft.split(terms, fields.count, cells, field)
    else:
        draft.split(terms, fields.period, run, rest)
        draft.split(rest, fields.apart, field, cells if fields.apart > lanes else cell)
        if fields.apart <= lanes:
            return FieldAxes([run], field, cell)
    draft.split(cells, lanes, vector, cell)
    draft.reorder(vector, field, cell)
    return FieldAxes([vector] if fields.apart == 1 else [run, vector], field, cell)
