"""What generated modules may use. This file is read, not imported: a module gets a copy of each part that it names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

Dims = Sequence[int]


def strict_options() -> dict[str, bool]:
    """Every operation rounds by itself, subnormals survive, and integers wrap."""
    options = {"enable_fp_fusion": False, "sanitize_overflow": False}
    return options if torch.version.hip else {**options, "enable_reflect_ftz": False}


STRICT = strict_options()


class NumpyLibdevice:
    """Triton's interpreter has no libdevice, so there NumPy stands in for it."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def apply(*operands: Any) -> Any:
            model = sum(operands[1:], operands[0])
            function = getattr(model.handle.data.__array_namespace__(), name)
            values = function(*(x.handle.data.astype("float64") for x in operands)).astype(model.handle.data.dtype)
            return tl.tensor(type(model.handle)(values, model.dtype), model.type)

        return apply


libdevice = NumpyLibdevice() if triton.knobs.runtime.interpret else tl.extra.libdevice


@triton.jit
def maximum(a: Any, b: Any) -> Any:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a: Any, b: Any) -> Any:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def floor_div(a: Any, b: Any) -> Any:
    """For b > 0. Triton's own division truncates."""
    return tl.where(a < 0, a - b + 1, a) // b


@triton.jit
def floor_mod(a: Any, b: Any) -> Any:
    return a - floor_div(a, b) * b


@triton.jit
def quotient(a: Any, b: Any) -> Any:
    """Towards zero. Dividing by zero, or the most negative number by -1, would be undefined."""
    negates = (b < 0) & (b + 1 == 0)
    return tl.where(negates, 0 - a, tl.where(b == 0, 0, a // tl.where(negates | (b == 0), 1, b)))


@triton.jit
def remainder(a: Any, b: Any) -> Any:
    return a % tl.where((b == 0) | ((b < 0) & (b + 1 == 0)), 1, b)


@triton.jit
def shift_left(a: Any, count: Any) -> Any:
    inside = (count >= 0) & (count < a.dtype.primitive_bitwidth)
    return tl.where(inside, a << tl.where(inside, count, 0), 0)


@triton.jit
def shift_right(a: Any, count: Any) -> Any:
    inside = (count >= 0) & (count < a.dtype.primitive_bitwidth)
    return tl.where(inside, a >> tl.where(inside, count, 0), 0 - (a < 0).to(a.dtype))


@triton.jit
def philox(key: Any, counter: Any) -> Any:
    key, counter = tl.broadcast(key, counter)
    low, high, _, _ = tl.randint4x(key, counter)
    return (low.to(tl.uint64) | (high.to(tl.uint64) << 32)).to(tl.int64)


@triton.jit
def any_lane(flags: Any) -> Any:
    return tl.max(flags.to(tl.int32) + tl.zeros((1,), tl.int32)) > 0


@triton.jit
def meet(semaphore: Any, programs: Any) -> None:
    """Wait until so many programs have come here. They must all be running at once."""
    tl.debug_barrier()
    arrived = tl.atomic_add(semaphore, 1, sem="acq_rel") + 1
    while arrived < programs:
        arrived = tl.atomic_add(semaphore, 0, sem="acquire")
    tl.debug_barrier()


def index_type(reach: int) -> Any:
    return tl.int32 if reach < 2**31 else tl.int64


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """A descriptor needs 16-byte alignment, which a view with an offset may lack."""
    return tensor if tensor.data_ptr() % 16 == 0 else memory_of(tensor).clone()


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """All from the first element to the last, gaps included."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span if tensor.numel() else 0,), (1,))


def has_strides(tensor: torch.Tensor, strides: Dims) -> bool:
    dims = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return not tensor.is_neg() and (not tensor.numel() or all(size == 1 or a == b for size, a, b in dims))


def check(tensor: torch.Tensor, name: str, dtype: torch.dtype, shape: Dims, strides: Dims, device: Any) -> None:
    if (tensor.dtype, tensor.shape, tensor.device) != (dtype, shape, device) or not has_strides(tensor, strides):
        found = f"{tensor.dtype} {tuple(tensor.shape)} with strides {tensor.stride()} on {tensor.device}"
        raise ValueError(f"{name}: expected {dtype} {shape} with strides {strides} on {device}, got {found}")


def on(device: torch.device) -> Any:
    """Makes a GPU the current one. Kernels are launched on its current stream."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def extern(operator: Any, *args: Any, **kwargs: Any) -> list[Any]:
    """The results of an ATen operator, in a flat list."""
    with torch.no_grad(), torch._C._DisableAutocast():
        return list(torch.utils._pytree.tree_leaves(operator(*args, **kwargs)))


def owned(result: torch.Tensor, dtype: torch.dtype, shape: Dims, strides: Dims, *others: torch.Tensor) -> torch.Tensor:
    """A tensor as the kernels expect it: with these strides, and sharing no memory with the others."""
    if (result.dtype, result.shape) != (dtype, shape):
        raise RuntimeError(f"got {result.dtype} {tuple(result.shape)}, but the program expects {dtype} {shape}")
    storages = {other.untyped_storage().data_ptr() for other in others}
    if has_strides(result, strides) and result.untyped_storage().data_ptr() not in storages:
        return result
    return torch.empty_strided(shape, strides, dtype=dtype, device=result.device).copy_(result.detach())


def look_at(tensor: torch.Tensor, description: str, folder: str, stem: str, show: bool, refuse_nan: bool) -> None:
    if show:
        print(f"{description}\n{tensor}")
    if folder:
        import os

        os.makedirs(folder, exist_ok=True)
        torch.save(tensor.detach().cpu().clone(), os.path.join(folder, f"{len(os.listdir(folder)):04}-{stem}.pt"))
    if refuse_nan and tensor.is_floating_point() and (found := int(tensor.float().isnan().sum())):
        raise FloatingPointError(f"{description} has NaN in {found} of {tensor.numel()} elements")


class SizeError(ValueError, RuntimeError):
    """The sizes are not ones that the program can work with."""


def while_loop(condition: Any, step: Any, state: Any, fixed: Any, stacked: bool) -> Any:
    history = []
    while condition(*state, *fixed)[0].item():
        state = step(*state, *fixed)
        history += [state] * stacked
    return [torch.stack(steps).detach() for steps in zip(*history or [state], strict=True)] if stacked else state


def for_loop(step: Any, state: Any, sliced: Any, fixed: Any, stacks: Any) -> Any:
    for at in range(len(sliced[0])):
        results = step(*state, *(each[at] for each in sliced), *fixed)
        for stack, result in zip(stacks, results[len(state) :], strict=True):
            stack[at] = result.detach()
        state = results[: len(state)]
    return [*state, *stacks]


class Literal:
    """Constant elements, moved to each device once."""

    def __init__(self, elements: str, dtype: torch.dtype, shape: Dims) -> None:
        self.bytes, self.dtype, self.shape = bytearray.fromhex(elements), dtype, shape
        self.tensors: dict[torch.device, torch.Tensor] = {}

    def to(self, device: torch.device) -> torch.Tensor:
        if device not in self.tensors:
            flat = torch.frombuffer(self.bytes, dtype=self.dtype) if self.bytes else torch.empty(0, dtype=self.dtype)
            self.tensors[device] = flat.view(self.shape).to(device)
        return self.tensors[device]


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.cuda.is_current_stream_capturing()


class Replay:
    """Runs a function of launches directly the first time, records it as a CUDA graph the second, then replays it.

    A graph is bound to addresses. A tensor that is seen to move gets a fixed place, and is copied through it.
    """

    MOST_RECORDINGS = 16

    def __init__(self, function: Callable[..., None], reads: Sequence[int], writes: Sequence[int]) -> None:
        self.function, self.reads, self.writes = function, reads, writes
        self.recordings: dict[Any, Any] = {}

    def __call__(self, device: torch.device, sizes: Dims, *tensors: torch.Tensor) -> None:
        if not can_capture(device):
            self.function(device, *sizes, *tensors)
            return
        key, addresses = (device, torch.cuda.current_stream(device), sizes), [each.data_ptr() for each in tensors]
        # Taking a recording out while it is in use keeps other threads off it.
        graph, places, recorded = self.recordings.pop(key, (None, {}, None))
        if recorded is None:
            self.function(device, *sizes, *tensors)
        else:
            for at, tensor in enumerate(tensors):
                if at not in places and addresses[at] != recorded[at]:
                    with torch.inference_mode(False):
                        graph, places[at] = None, tensor.new_empty_strided(tensor.shape, tensor.stride())
                if at in places and at in self.reads:
                    memory_of(places[at]).copy_(memory_of(tensor.detach()))
            if graph is None:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
                    self.function(device, *sizes, *(places.get(at, tensor) for at, tensor in enumerate(tensors)))
            graph.replay()
            for at in self.writes:
                if at in places:
                    tensors[at].detach().copy_(places[at])
        if len(self.recordings) < self.MOST_RECORDINGS:
            self.recordings[key] = graph, places, addresses


def example(dtype: torch.dtype, shape: Dims, strides: Dims, device: Any) -> torch.Tensor:
    """Floats are standard normal. Integers are one, which suits all divisors and nearly all indices."""
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    noise = torch.randn(memory_of(tensor).shape)
    memory_of(tensor).copy_(noise if dtype.is_floating_point else noise > 0 if dtype is torch.bool else torch.ones(()))
    return tensor


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if not triton.knobs.runtime.interpret:
        raise SystemExit("there is no GPU; set TRITON_INTERPRET=1 to run in Triton's interpreter")
    return torch.device("cpu")


def benchmark(function: Callable[..., Any], *arguments: Any) -> None:
    function(*arguments)
    if triton.knobs.runtime.interpret:
        print("ran in Triton's interpreter, where there is nothing to time")
    else:
        print(f"{triton.testing.do_bench(lambda: function(*arguments), return_mode='median'):.4f} ms")
