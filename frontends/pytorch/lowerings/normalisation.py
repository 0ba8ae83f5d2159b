"""Batch norm with fixed statistics. The other normalisations are decomposed."""

from __future__ import annotations

from toroid.dialects.elementwise.term import Term
from toroid.dialects.graph_builder import Operand
from toroid.frontends.pytorch.lowerings.call import Call, Registry

lowers = Registry()


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Call, x: Term, weight: Term | None, bias: Term | None, mean: Term, variance: Term, _: Operand, eps: Operand
) -> list[Term]:
    """A scale and a shift for each channel, as in eager. Under `freeze` they fold into a convolution's epilogue."""
    graph, wide = call.graph, x.dtype.widened
    inverse = 1 / (variance.cast(wide) + graph.tensor(eps, wide)).apply("sqrt")
    scale = inverse if weight is None else inverse * weight.cast(wide)
    shift = -mean.cast(wide) * scale if bias is None else bias.cast(wide) - mean.cast(wide) * scale
    y = x.cast(wide) * graph.broadcast(scale, [1], call.shape) + graph.broadcast(shift, [1], call.shape)
    saved = zip((mean, inverse), call.results[1:], strict=True)  # a CPU saves nothing
    return [y, *(graph.full(0, layout.dtype, layout.shape) if layout.count == 0 else each for each, layout in saved)]
