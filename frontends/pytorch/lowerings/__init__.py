"""The ATen and prims operators that map straight to graph ops. All others are decomposed, or run as externs."""

from toroid.frontends.pytorch.lowerings import (
    contractions,
    creation,
    indexing,
    pointwise,
    pooling,
    random,
    reductions,
    scatters,
    sorting,
    views,
)

LOWERINGS = {
    name: lowering
    for module in (contractions, creation, indexing, pointwise, pooling, random, reductions, scatters, sorting, views)
    for name, lowering in module.lowers.table.items()
}
