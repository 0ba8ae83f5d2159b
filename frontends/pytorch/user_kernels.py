"""A call of the user's own `@triton.jit` kernel, as a `kernel.foreign` whose source stands alone."""

from __future__ import annotations

import ast
import builtins
import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from xdsl.ir import BlockArgument

from toroid.dialects import kernel
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import Unsupported
from toroid.dialects.index import Expr
from toroid.frontends.pytorch.operators import Operators

_IN_EVERY_MODULE = {"torch": "torch", "triton": "triton", "tl": "triton.language"}


def call_user_kernel(
    operators: Operators,
    *,
    kernel_idx: int,
    constant_args_idx: int,
    grid: Sequence[Sequence[Any]],
    tma_descriptor_metadata: Mapping[str, Any],
    kwargs: Mapping[str, Any],
    tensors_to_clone: Sequence[str],
) -> dict[str, Term]:
    """The new value of each tensor that it writes, by the name of its parameter."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    function: Any = kernel_side_table.get_kernel(kernel_idx)
    sizes: dict[Expr, str] = {}
    tensors = {name: _operand(operators, x) for name, x in kwargs.items() if isinstance(x, torch.Tensor)}

    def spelled(value: Any) -> str:
        if isinstance(value, torch.SymInt) or getattr(value, "is_integer", None) is True:
            size = operators.symbols.size(value)
            return sizes.setdefault(size, f"size{len(sizes)}") if size.constant is None else str(size)
        return definitions.spelled(value)

    definitions, arguments = _Definitions(), []
    name = definitions.add_kernel(function)
    for parameter, value in {**kwargs, **kernel_side_table.get_constant_args(constant_args_idx)}.items():
        text = f"tensor{list(tensors).index(parameter)}" if parameter in tensors else spelled(value)
        if parameter in tma_descriptor_metadata:
            api, (block, *_) = tma_descriptor_metadata[parameter]
            if api != "stable":
                raise Unsupported("Triton's experimental descriptors")
            text = f"TensorDescriptor.from_tensor({text}, [{', '.join(map(spelled, block))}])"
        arguments.append(f"{parameter}={text}")
    grids = [f"({''.join(f'{spelled(size)}, ' for size in each).rstrip()})" for each in grid]
    if len(set(grids)) > 1:
        keys = sorted({key for config in function.configs for key in config.kwargs})
        cases = (f"{[config.kwargs.get(key) for key in keys]!r}" for config in function.configs)
        grids = [f"lambda meta: [{', '.join(grids)}][[{', '.join(cases)}].index([meta.get(key) for key in {keys!r}])]"]
    parameters = ", ".join([*(f"tensor{at}" for at in range(len(tensors))), *sizes.values()])
    launcher = f"def launch_{name}({parameters}):\n    {name}[{grids[0]}]({', '.join(arguments)})"
    written = [each for each in tensors_to_clone if each in tensors]
    op = kernel.ForeignOp.make(
        [x.value for x in tensors.values()],
        [tensors[each].value.type for each in written],
        writes=tuple(map(list(tensors).index, written)),
        sizes=tuple(sizes),
        source="\n\n\n".join([*definitions.texts, launcher]),
    )
    return dict(zip(written, operators.builder.insert(op), strict=True))


def _operand(operators: Operators, tensor: torch.Tensor) -> Term:
    """With exactly eager's strides, since the kernel does its own addressing."""
    term, layout = operators.term(tensor), operators.symbols.layout(tensor)
    if layout.overlaps and not isinstance(term.value, BlockArgument):
        raise Unsupported("a Triton kernel that takes an expanded tensor")
    return operators.builder.laid_out(term, layout)


class _Definitions:
    """A kernel and all that it names, each before its first use."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._bound: dict[str, Any] = {}

    def add_kernel(self, function: Any) -> str:
        from triton.runtime.autotuner import Autotuner

        tuner, jitted = (function, function.fn) if isinstance(function, Autotuner) else (None, function)
        self._define(jitted.__name__, jitted, [] if tuner is None else [self._autotune(tuner)])
        return str(jitted.__name__)

    def spelled(self, value: Any) -> str:
        import triton.language as tl
        from triton.runtime.jit import JITFunction

        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if isinstance(value, tl.constexpr):
            return f"tl.constexpr({self.spelled(value.value)})"
        if isinstance(value, tl.dtype):
            return f"tl.{value.codegen_name()}"
        if isinstance(value, tuple | list):
            return f"({''.join(f'{self.spelled(each)}, ' for each in value).rstrip()})"
        if isinstance(value, JITFunction):
            return self.add_kernel(value)
        raise Unsupported(f"a Triton kernel that uses a {type(value).__name__}")

    def _autotune(self, tuner: Any) -> str:
        if (
            any(config.pre_hook for config in tuner.configs)
            or tuner.user_defined_pre_hook
            or tuner.user_defined_post_hook
        ):
            raise Unsupported("an autotuner with hooks")
        lines = ["@triton.autotune(", "    configs=["]
        for config in tuner.configs:
            constants = ", ".join(f"{key!r}: {self.spelled(value)}" for key, value in config.kwargs.items())
            launch = (f"{key}={value}" for key, value in config.all_kwargs().items() if key not in config.kwargs)
            lines.append(f"        triton.Config({{{constants}}}, {', '.join(launch)}),")
        lists = {"key": tuner.keys, "reset_to_zero": tuner.reset_to_zero, "restore_value": tuner.restore_value}
        return "\n".join(
            [*lines, "    ],", *(f"    {k}={list(v)!r}," for k, v in lists.items() if v or k == "key"), ")"]
        )

    def _define(self, name: str, value: Any, decorators: Sequence[str] = ()) -> None:
        from triton.runtime.jit import JITFunction

        if name in self._bound or name in _IN_EVERY_MODULE:
            if self._bound.get(name, sys.modules.get(_IN_EVERY_MODULE.get(name, ""))) is not value:
                raise Unsupported(f"Triton kernels that mean two things by the name {name}")
            return
        self._bound[name], home = value, getattr(value, "__module__", "") or ""
        own_name = getattr(value, "__name__", "")
        if isinstance(value, ModuleType):
            self.texts.append(f"import {value.__name__} as {name}")
        elif home.startswith("triton.") and getattr(sys.modules[home], own_name, None) is value:
            self.texts.append(f"from {home} import {own_name} as {name}")
        elif isinstance(value, JITFunction) and value.__name__ == name:
            self._define_function(value, decorators)
        else:
            self.texts.append(f"{name} = {self.spelled(value)}")

    def _define_function(self, function: Any, decorators: Sequence[str]) -> None:
        (tree,), code = ast.parse(function.src).body, function.fn.__code__
        scope = {**function.fn.__globals__, **inspect.getclosurevars(function.fn).nonlocals}
        body = {node for statement in getattr(tree, "body", ()) for node in ast.walk(statement)}
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.Name)):
            is_local = node in body and node.id in (*code.co_varnames, *code.co_cellvars)
            if not is_local and node.id in scope and scope[node.id] is not getattr(builtins, node.id, self):
                self._define(node.id, scope[node.id])
        settings = {key: getattr(function, key, None) for key in ("do_not_specialize", "debug", "noinline")}
        given = ", ".join(f"{key}={value!r}" for key, value in settings.items() if value)
        self.texts.append("\n".join([*decorators, f"@triton.jit{f'({given})' * bool(given)}", function.src.rstrip()]))
