"""Run generated kernels in Triton's interpreter, in a process that did not start with TRITON_INTERPRET set.

The interpreter works by patching Triton for the length of a launch. This does the same for the length of a call,
and mends what would otherwise mislead:

- f32 is rounded to the nearest bf16, and a dot of bf16 tiles multiplies their values, not their bits.
- A fused multiply-add rounds once.
- A comparison gives a bool, and not the type that it compared.
- Assertions are checked, and raise Toroid's own errors.
- A reduction or a scan applies its rule to whole tiles, as a tree. Element by element it takes minutes.
- The programs of a cooperative launch take turns, where they would wait for ever.
- `triton.autotune` runs each candidate once, since there is nothing to time.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from toroid.backends.runtime.turns import Turns
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.errors import BoundsError, DivisionError
from toroid.dialects.elem.functions import evaluate

_BUILDER = interpreter.interpreter_builder
_PATCHING = threading.RLock()
"""Triton's patches are global."""


@contextmanager
def interpreting() -> Iterator[None]:
    with _PATCHING, ExitStack() as stack, np.errstate(all="ignore"):
        stack.callback(interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core})).restore)
        for owner, name, replacement in [
            (interpreter.InterpretedFunction, "run", _launch),
            (interpreter.InterpretedFunction, "__call__", _call),
            (JITFunction, "__call__", _call),
            (Autotuner, "do_bench", staticmethod(lambda trial, quantiles: [float(bool(trial()))] * len(quantiles))),
            (interpreter.ReduceOps, "generic_reduce", _reduce),
            (interpreter.ScanOps, "generic_scan", _scan),
            (tl.tensor, "__index__", lambda self: int(self.handle.data.item())),
            (tl, "device_assert", _assert),
            (_BUILDER, "options", replace(_BUILDER.options, sanitize_overflow=False)),
            (_BUILDER, "cast_impl", partial(_cast, _BUILDER.cast_impl)),
            (_BUILDER, "binary_op", partial(_binary, _BUILDER.binary_op)),
            (_BUILDER, "create_dot", partial(_dot, _BUILDER.create_dot)),
            (_BUILDER, "create_fma", _fma),
            (_BUILDER, "create_inline_asm", _refuse_assembly),
        ]:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Triton's own library, such as `tl.sum`, was decorated before the interpreter was wanted."""
    rewritten = interpreter.InterpretedFunction.rewritten_fn.get(function.fn)
    return (rewritten or interpreter.InterpretedFunction(function.fn).rewrite())(*args, **kwargs)


def _launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **options: Any) -> None:
    function, turns = kernel.rewrite(), Turns()
    given = dict(zip(kernel.arg_names, args, strict=False)) | {
        k: v for k, v in options.items() if k in kernel.arg_names
    }
    sizes = (*(grid(given) if callable(grid) else grid), 1, 1)[:3]
    constants = {name for name, annotation in kernel.fn.__annotations__.items() if "constexpr" in str(annotation)}
    arguments = {name: x if name in constants else interpreter._implicit_cvt(x) for name, x in given.items()}
    _BUILDER.set_grid_dim(*sizes)

    def program(point: tuple[int, ...]) -> None:
        _BUILDER.set_grid_idx(*point)
        with np.errstate(all="ignore"):
            function(**arguments)

    def add_atomically(semaphore: Any, value: Any, **how: Any) -> Any:
        """Adding zero is how a program looks at a semaphore, so it sleeps until there is something new to see."""
        point = _BUILDER.grid_idx
        if how.get("sem") == "acquire":
            if int(tl.load(semaphore)) == seen[point]:
                turns.wait_until(lambda: int(tl.load(semaphore)) != seen[point])
            _BUILDER.set_grid_idx(*point)
        before = atomic_add(semaphore, value, **how)
        if how.get("sem") != "relaxed":
            seen[point] = int(tl.load(semaphore))
        return before

    atomic_add, seen = tl.atomic_add, dict[Any, int]()
    with mock.patch.object(tl, "atomic_add", add_atomically):
        programs = [partial(program, point) for point in np.ndindex(sizes)]
        turns.run(programs, together=options.get("launch_cooperative_grid", False))


def _assert(condition: Any, message: str, mask: Any = None) -> None:
    holds = condition.handle.data if mask is None else condition.handle.data | ~mask.handle.data
    if not holds.all():
        raise (DivisionError if message.startswith("ZeroDivisionError") else BoundsError)(message)


def _refuse_assembly(*_: Any) -> None:
    raise RuntimeError("inline assembly runs only on a GPU")


def _cast(original: Callable[..., Any], source: Any, to: Any) -> Any:
    if source.dtype.scalar == tl.bfloat16:
        wide = interpreter.TensorHandle(source.data.view(DType.BF16.numpy).astype(np.float32), tl.float32)
        return _cast(original, wide, to)
    if to.scalar == tl.bfloat16:
        return interpreter.TensorHandle(DType.BF16.cast(source.data).view(np.uint16), tl.bfloat16)
    return original(source, to)


def _binary(original: Callable[..., Any], *arguments: Any) -> Any:
    result = original(*arguments)
    return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def _dot(original: Callable[..., Any], lhs: Any, rhs: Any, addend: Any, *rest: Any) -> Any:
    wide = tl.int32 if addend.dtype.scalar == tl.int32 else tl.float32
    return original(*(_BUILDER.cast_impl(factor, wide) for factor in (lhs, rhs)), addend, *rest)


def _fma(*operands: Any) -> Any:
    scalar = operands[-1].dtype.scalar
    result = evaluate("fma", [x.data for x in operands], DType.F64 if scalar == tl.float64 else DType.F32)
    return interpreter.TensorHandle(result, scalar)


def _combined(ops: Any, inputs: Sequence[Any], first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """The kernel's own rule, on flat copies padded to a power of two, as a Triton tile must be."""
    shape, size = first[0].shape, first[0].size
    length = 1 << max(size - 1, 0).bit_length()
    tiles = (
        ops.to_tensor(np.resize(x, length), like.dtype)
        for x, like in zip((*first, *second), (*inputs, *inputs), strict=True)
    )
    results = ops.combine_fn.fn(*tiles)
    results = results if isinstance(results, tuple) else (results,)
    return [np.broadcast_to(result.handle.data, length)[:size].reshape(shape) for result in results]


def _reduce(ops: Any, inputs: tuple[Any, ...]) -> list[Any]:
    arrays = [x.handle.data for x in inputs]
    state = [x.reshape(-1) if ops.axis is None else np.moveaxis(x, ops.axis, 0) for x in arrays]
    while len(state[0]) > 1:
        state = _combined(ops, inputs, [x[0::2] for x in state], [x[1::2] for x in state])
    totals = [np.moveaxis(x, 0, ops.axis) if ops.keep_dims else x[0] for x in state]
    return [ops.to_tensor(total, like.dtype) for total, like in zip(totals, inputs, strict=True)]


def _scan(ops: Any, inputs: tuple[Any, ...]) -> list[Any]:
    state = [np.moveaxis(x.handle.data, ops.axis, 0) for x in inputs]
    for gap in (1 << power for power in range((len(state[0]) - 1).bit_length())):
        later = _combined(ops, inputs, [x[:-gap] for x in state], [x[gap:] for x in state])
        state = [np.concatenate([x[:gap], rest]) for x, rest in zip(state, later, strict=True)]
    totals = (np.ascontiguousarray(np.moveaxis(x, 0, ops.axis)) for x in state)
    return [ops.to_tensor(total, like.dtype) for total, like in zip(totals, inputs, strict=True)]
