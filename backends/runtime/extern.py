"""Run the ops that the array library is trusted with: extern calls, seeds and transfers, all on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from toroid.backends.runtime.arrays import Arrays, same_strides, torch_arrays
from toroid.backends.runtime.signature import Sizes
from toroid.dialects.boundary import ExternBase, LibraryCall, SeedBase
from toroid.dialects.errors import CompileError
from toroid.dialects.extern import Bindings
from toroid.dialects.types import layout_of

Call = Callable[[Arrays, Sequence[Any], Sizes], list[Any]]


def library_call(op: LibraryCall) -> Call:
    if isinstance(op, ExternBase):
        return ExternCall(op)
    if isinstance(op, SeedBase):
        return lambda arrays, operands, sizes: [arrays.seed()]
    layout = layout_of(op.results[0])
    return lambda arrays, operands, sizes: [arrays.laid_out(operands[0], layout.dtype, *layout.evaluate(sizes))]


class ExternCall:
    def __init__(self, op: ExternBase) -> None:
        self.template = op.template
        self.name = self.template.name
        self.layouts = [layout_of(result) for result in op.results]
        try:
            self.tensors = torch_arrays()
        except ImportError:
            raise CompileError(f"calling {self.name} needs PyTorch, which is not installed", op) from None
        namespace, name, overload = self.template.operator
        try:
            self.operator = getattr(getattr(getattr(self.tensors.torch.ops, namespace), name), overload)
            mutates = self.operator._schema.is_mutable
        except AttributeError:
            raise CompileError(f"PyTorch has no operator {self.name}", op) from None
        if mutates:
            raise CompileError(f"{self.name} writes to an operand, but tensors are immutable here", op)

    def __call__(self, arrays: Arrays, operands: Sequence[Any], sizes: Sizes) -> list[Any]:
        tensors, torch = self.tensors, self.tensors.torch
        if arrays is not tensors:
            operands = [tensors.from_numpy(arrays.to_numpy(operand)) for operand in operands]
        positional, named = self.template.arguments(Bindings(operands, sizes, self._constant))
        with torch.no_grad(), torch._C._DisableAutocast():
            returned = self.operator(*positional, **named)
        leaves = list(_leaves(returned))
        kept = range(len(leaves)) if self.template.kept is None else self.template.kept
        results: list[Any] = [
            leaves[at] for at in kept if at < len(leaves) and isinstance(leaves[at], tensors.array_type)
        ]
        if len(results) != len(self.layouts):
            raise RuntimeError(f"{self.name} gave {len(results)} tensors, but the program expects {len(self.layouts)}")
        storages = {operand.untyped_storage().data_ptr() for operand in operands}
        for at, (result, layout) in enumerate(zip(results, self.layouts, strict=True)):
            found, (shape, strides) = tensors.describe(result), layout.evaluate(sizes)
            if (found.dtype, found.shape, found.device) != (layout.dtype, shape, "cpu"):
                raise RuntimeError(
                    f"{self.name} gave {found.dtype}{list(found.shape)}, but the program expects {layout}"
                )
            # Each result is a value with memory of its own.
            storage = result.untyped_storage().data_ptr()
            if storage in storages or not same_strides(shape, found.strides, strides):
                results[at] = tensors.laid_out(result, layout.dtype, shape, strides)
            storages.add(storage)
        return results if arrays is tensors else [tensors.to_numpy(result) for result in results]

    def _constant(self, name: str) -> Any:
        torch = self.tensors.torch
        value = getattr(torch, name, None)
        if not isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            raise ValueError(f"torch.{name} is not a dtype, a layout or a memory format")
        return value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
