"""Launches that go past Triton's own launcher, and dots on tensor cores."""

import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton.language as tl

import support
import toroid
from support import assert_agrees, compiled, program
from toroid.backends.triton.printing import library
from toroid.backends.triton.runtime.executable import load
from toroid.backends.triton.runtime.interpreter import interpreting


class FakeKernel:
    """Notes which way each launch goes."""

    best_config = SimpleNamespace(kwargs={"CHOICE": 1})

    def __init__(self):
        self.launches = []

    def __getitem__(self, grid):
        def through_triton(*arguments, **options):
            self.launches.append("triton")
            return SimpleNamespace(run=lambda *direct: self.launches.append(direct), function="f", packed_metadata="m")

        return through_triton


@pytest.fixture
def launcher():
    source = "\n".join(["import torch, triton.language as tl", *library.needed_by("Launcher")])
    return load(source, interpreted=False).Launcher(FakeKernel())


def test_only_arguments_that_triton_treats_alike_share_a_binary(launcher):
    x, first, second = torch.empty(8), SimpleNamespace(index=0, handle=7), SimpleNamespace(index=1, handle=7)
    unlike = [(first, x, size, tl.int32) for size in (5, 1, 32, 2**31 + 5)]
    unlike += [(first, x, 5, tl.int64), (second, x, 5, tl.int32), (first, x[1:], 5, tl.int32)]
    for stream, buffer, *others in [*unlike, unlike[-1]]:
        launcher(stream, (2, 3, 1), [buffer], *others)
    launcher(first, (4, 3, 1), [x[4:]], 6, tl.int32)
    direct = (4, 3, 1, 7, "f", "m", None, None, None, x.data_ptr() + 16, 6, tl.int32)
    assert launcher.kernel.launches == ["triton"] * 8 + [direct]


def test_a_direct_launch_tells_the_driver_what_tritons_would():
    script = Path(support.__file__).with_name("stand_in.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_tuned_kernel_keeps_its_choice(launcher):
    for _ in range(2):
        launcher(SimpleNamespace(index=0, handle=7), [(8, 1, 1), (4, 1, 1)], [])
    assert launcher.kernel.launches == ["triton", (4, 1, 1, 7, "f", "m", None, None, None, 1)]


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("autotune", [False, True])
def test_later_calls_may_differ_in_size_and_alignment(autotune):
    def f(x):
        return (x * 2).sum(1), x + 1

    candidate = compiled(f, dynamic=True, autotune=autotune)
    for columns, offset in [(32, 0), (48, 0), (33, 0), (35, 0), (32, 1), (32, 4)]:
        x = torch.arange(offset + 3.0 * columns)[offset:].view(3, columns)
        torch.testing.assert_close(candidate(x), f(x), rtol=0, atol=0)


class Splits(toroid.Choices):
    def splits_factors(self):
        return True


def split_product(a, b):
    """The interpreter takes f32 factors whole, unless it is told that its bf16 dots are mended."""
    module = toroid.from_torch(torch.mm, [a, b])
    source = program(module, choices=Splits(gpu=toroid.Gpu.named("sm_90"))).source
    assert "= split_dot(" in source
    loaded = load(source, interpreted=not a.is_cuda)
    loaded.HAS_BF16_DOTS = tl.constexpr(True)
    with torch.no_grad() if a.is_cuda else interpreting():
        return loaded.call(a, b)


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("mean", [0, 3])
def test_split_factors_are_as_accurate_as_whole_ones(mean):
    a, b = torch.randn(32, 1024) + mean, torch.randn(1024, 32) + mean
    exact = a.double() @ b.double()
    assert (split_product(a, b) - exact).norm() < 2**-21 * exact.norm()


@pytest.mark.usefixtures("triton")
def test_split_factors_keep_every_bit_and_every_special_value():
    a, identity = torch.randn(16, 16) * 10.0 ** torch.randint(-20, 20, (16, 16)), torch.eye(16)
    a[0, :2] = torch.tensor([torch.finfo().max, torch.finfo().min])
    a[1, 1], a[2, 2], a[3, 3] = math.inf, -math.inf, math.nan
    for left, right in [(a, identity), (identity, a)]:
        torch.testing.assert_close(split_product(left, right), left @ right, rtol=0, atol=0, equal_nan=True)


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize(("products", "convolutions"), [("ieee", "tf32"), ("tf32", "tf32"), ("tf32", "ieee")])
def test_tf32_follows_pytorchs_flags(products, convolutions):
    args, flags = [torch.ones(16, 16), torch.ones(16, 16)], [torch.backends.cuda.matmul, torch.backends.cudnn.conv]
    traced, before = toroid.from_torch(torch.mm, args), [each.fp32_precision for each in flags]
    try:
        flags[0].fp32_precision, flags[1].fp32_precision = products, convolutions
        candidate = program(traced, choices=toroid.Choices(gpu=toroid.Gpu.named("sm_90")))
    finally:
        flags[0].fp32_precision, flags[1].fp32_precision = before
    assert ('input_precision="tf32"' in candidate.source) == (products == convolutions)
    assert_agrees(candidate, torch.mm, args)
