"""Run what a user's backend compiled, and do for it all that is about memory and not about values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from toroid.backends.runtime.arrays import Arrays
from toroid.backends.runtime.results import delivered
from toroid.backends.runtime.signature import Executable, Sizes, check_requirements
from toroid.dialects import graph, host
from toroid.dialects.core.boundary import AliasBase
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import SizeType, layout_of


def _plain_results(entry: Entry) -> list[SSAValue]:
    roots = (x.owner.operands[0] if isinstance(x.owner, AliasBase) else x for x in entry.returns.operands)
    return [x for x in dict.fromkeys(roots) if not isinstance(x.type, SizeType)]


class Adapted(Executable):
    def __init__(self, module: ModuleOp, compile: Callable[[ModuleOp], Callable[..., Any]], name: str) -> None:
        self.entry, self.name = Entry(module), name
        self.values = _plain_results(self.entry)
        self.requirements = [
            (op, op.conditions.data if isinstance(op, host.RequireOp) else graph.requirements_of(op))
            for op in self.entry.block.ops
            if isinstance(op, host.RequireOp | graph.GraphOp)
        ]
        plain = Entry(copy := module.clone())
        plain.returns.operands, plain.func.res_attrs = _plain_results(plain), None
        plain.func.update_function_type()
        for op in [op for op in plain.block.ops if isinstance(op, AliasBase | host.SizeOp | host.RequireOp)]:
            plain.block.erase_op(op)
        self.function = compile(copy)

    def run(self, arrays: Arrays, arguments: Sequence[Any], sizes: Sizes) -> list[Any]:
        on_cpu, known = self.entry.device in (None, "cpu"), dict(sizes)
        for op, conditions in self.requirements:
            check_requirements(op, [each for each in conditions if each.names <= sizes.keys()], sizes)
        given = [arrays.to_numpy(x) if on_cpu and isinstance(x, arrays.array_type) else x for x in arguments]
        if len(returned := list(self.function(*given))) != len(self.values):
            raise RuntimeError(f"the backend {self.name} gave {len(returned)} results, not {len(self.values)}")
        results = dict(zip(self.values, map(np.asarray, returned) if on_cpu else returned, strict=True))
        for value, result in results.items():
            for size, found in zip(layout_of(value).shape, result.shape, strict=False):
                known.setdefault(str(size), found)  # binds those that depend on data

        def copy_of(value: SSAValue) -> Any:
            layout, result = layout_of(value), results[value]
            shape, strides = layout.evaluate(known)
            if tuple(result.shape) != shape or str(result.dtype).removeprefix("torch.") != layout.dtype.full_name:
                raise RuntimeError(f"the backend {self.name} gave {result.dtype}{list(result.shape)}, not {layout}")
            source = arrays.from_numpy(np.array(result)) if on_cpu else result
            return arrays.laid_out(source, layout.dtype, shape, strides)

        return delivered(self.entry, arrays, arguments, known, copy_of)
