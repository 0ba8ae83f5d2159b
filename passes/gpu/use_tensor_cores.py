"""Run the dots of f32 tiles on tensor cores, which take only narrower factors.

    %c = kernel.dot %a, %b, %acc : f32<64, 64>      =>      %c = kernel.dot %a, %b, %acc factors split : f32<64, 64>

With `tf32`, which follows PyTorch's flags, the factors keep only 11 bits. Otherwise, if `Choices.splits_factors` asks,
each factor is split into three bf16 that add up to it, and six of the nine products are summed. What is dropped is
within an f32's rounding, but a factor below 2**-110 loses bits.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import kernel
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Name
from toroid.dialects.core.types import dtype_of
from toroid.passes.context import choices_of


@dataclass(frozen=True)
class UseTensorCores(ModulePass):
    """Let tensor cores take the dots of f32 tiles."""

    name = "use-tensor-cores"

    tf32: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        choices = choices_of(ctx, op)
        for function in kernel.kernels_of(op).values() if choices.gpu.has_tensor_cores else ():
            for dot in function.walk():
                if not isinstance(dot, kernel.DotOp) or dtype_of(dot.lhs) is not DType.F32:
                    continue
                if self.tf32:
                    dot.factors = Name("tf32")
                elif dot.factors.data == "whole" and choices.splits_factors():
                    dot.factors = Name("split")
