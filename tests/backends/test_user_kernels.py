"""The user's own Triton kernels, called inside a compiled function."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from support import compiled
from toroid.backends.triton.runtime.executable import load
from toroid.backends.triton.runtime.interpreter import interpreting

GAIN = tl.constexpr(3.0)


@triton.jit
def check(x):
    """Generated modules have a function of this name too."""
    return x * GAIN


@triton.jit
def accumulate(source, total, count, shift, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < count
    tl.store(total + at, tl.load(total + at, mask=mask) + check(tl.load(source + at, mask=mask)) + shift, mask=mask)


tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 64)], key=["count"], restore_value=["total"])(
    accumulate
)


@triton.jit
def double_blocks(source, target):
    target.store([16 * tl.program_id(0), 0], source.load([16 * tl.program_id(0), 0]) * 2)


@pytest.fixture
def sources(interpreted_triton, monkeypatch):
    from toroid.backends.triton.runtime import executable

    for probe in ("has_triton", "has_triton_tensor_descriptor_host_tma"):  # or Dynamo sees no kernels without a GPU
        monkeypatch.setattr(f"torch.utils._triton.{probe}", lambda: True)
    seen, source_of = [], executable.source_of
    monkeypatch.setattr(executable, "source_of", lambda module: seen.append(source_of(module)) or seen[-1])
    return seen


@pytest.mark.parametrize(("kernel", "constants"), [(accumulate, {"BLOCK": 32}), (tuned, {})], ids=["plain", "tuned"])
def test_its_writes_are_ordered_and_it_is_carried_whole(kernel, constants, sources):
    def function(x, state):
        def grid(meta):
            return (triton.cdiv(x.numel(), meta["BLOCK"]),)

        total = x + 1
        before = total * 2
        kernel[grid](x.neg(), total, x.numel(), 0.5, **constants)
        kernel[grid](total, state, x.numel(), 0.0, **constants)
        return before, total - 1

    run = compiled(function, dynamic=True)
    for length in (50, 131):
        x, state = torch.arange(float(length)), torch.ones(length)
        torch.testing.assert_close(run(x, state), (2 * x + 2, -2 * x + 0.5))
        torch.testing.assert_close(state, 1 + 3 * (-2 * x + 1.5))
    (source,) = sources
    assert "GAIN = tl.constexpr(3.0)" in source and "import test_user_kernels" not in source
    assert ("@triton.autotune" in source) == (kernel is tuned)


def test_descriptors_and_the_module_alone(sources):
    def function(x):
        y = torch.empty_like(x)
        double_blocks[(2,)](TensorDescriptor.from_tensor(x.exp(), [16, 16]), TensorDescriptor.from_tensor(y, [16, 16]))
        return y

    x = torch.randn(32, 16)
    torch.testing.assert_close(compiled(function)(x), 2 * x.exp())
    alone = load(sources[0], interpreted=True)
    with interpreting():
        torch.testing.assert_close(alone.call(x), 2 * x.exp())
