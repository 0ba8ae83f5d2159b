"""What eager gets exactly right, or ignores on purpose."""

import pytest
import torch
import torch.nn.functional as F

import toroid
from support import check, compiled
from toroid.dialects.core.op import Op


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 126), (torch.float64, 1022)])
def test_logarithms_of_whole_powers_are_whole(each_target, dtype, reach):
    twos, tens = torch.arange(-reach, reach + 1), torch.arange(-reach * 3 // 10, reach * 3 // 10)
    powers = [torch.tensor([float(f"1e{k}") for k in tens.tolist()], dtype=dtype), (2.0 ** twos.double()).to(dtype)]
    found = compiled(lambda a, b: (a.log10(), b.log2()))(*powers)
    assert [x.tolist() for x in found] == [tens.tolist(), twos.tolist()]


def test_erfc_of_zero_is_one():
    check(lambda x: (x.erfc(), torch.special.erfcx(x)), torch.zeros(3, dtype=torch.float64), exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_zero_factor_hides_a_nan_where_it_does_in_eager(dtype):
    def f(c, a, b):
        products = torch.addmm(c, a, b, alpha=0), torch.addmv(c[0], a, b[0], alpha=0)
        return *products, torch.addbmm(c, a[None], b[None], alpha=0), torch.addmm(a, b, c, beta=0)

    check(f, torch.ones(4, 4, dtype=dtype), torch.full((4, 4), torch.nan, dtype=dtype), torch.ones(4, 4, dtype=dtype))


def test_alpha_does_not_overflow_by_itself():
    check(lambda a, b: torch.sub(a, b, alpha=2), torch.full((32,), 3e38), torch.full((32,), 3e38), exact=True)


def test_a_count_of_differences_keeps_a_nan():
    check(lambda x: torch.cdist(x, x, p=0), torch.tensor([[1, torch.nan], [2, 3], [2, 4]]))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_sample_outside_the_image_reads_nothing(mode):
    image = torch.randn(1, 2, 6, 7)
    image[..., 0, 0] = torch.nan
    check(lambda x, grid: F.grid_sample(x, grid, mode, align_corners=False), image, torch.rand(1, 5, 5, 2) * 2)


@pytest.mark.parametrize("dynamic", [False, True])
def test_composed_permutations_do_not_overflow(dynamic):
    def f(x):
        for _ in range(6):
            x = x[(torch.arange(len(x)) * 7919 + 1) % len(x)]
        return x

    check(f, torch.arange(10007.0), exact=True, dynamic=dynamic)


def test_indices_stay_short_in_a_chain_of_reshapes_and_transposes():
    def f(x):
        for _ in range(12):
            x = x.t().reshape(6, 10)
        return x + 1

    module = toroid.from_torch(f, [x := torch.randn(6, 10)])
    inlined = toroid.compile(module, target="interp", pipeline="fold,graph-to-loop,inline-producers")
    exprs = [expr for op in inlined.module.walk() if isinstance(op, Op) for expr in op.exprs()]
    assert max(len(list(expr.calls())) for expr in exprs) < 64 and torch.equal(inlined(x), f(x))


def test_uneven_adaptive_pooling_is_one_reduction():
    def pool(x):
        return F.adaptive_avg_pool2d(x, 3)

    module = toroid.from_torch(pool, [x := torch.randn(1, 4, 104, 104)])
    assert len(list(module.walk())) < 150
    torch.testing.assert_close(toroid.compile(module)(x), pool(x))


@pytest.mark.parametrize("factor", [1.5, 0.7])
def test_resizing_by_a_factor_rounds_symbolic_sizes_as_python_does(factor):
    scope = {"F": F}
    resize = eval(f"lambda x: F.interpolate(x, scale_factor={factor}, mode='linear')", scope)
    function = compiled(resize, dynamic=True)
    for length in (11, 90):  # int(0.7 * 90) is 62
        with torch._dynamo.config.patch(error_on_recompile=True):
            torch.testing.assert_close(function(x := torch.randn(2, 3, length)), resize(x), atol=1e-4, rtol=0)


def test_unique_consecutive_along_a_negative_dimension():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        found = compiled(lambda x: x.unique_consecutive(dim=-1, return_counts=True))(
            torch.tensor([[1, 1, 2], [3, 3, 3]])
        )
    assert [x.tolist() for x in found] == [[[1, 2], [3, 3]], [2, 1]]


@torch.library.custom_op("toroid_tests::described", mutates_args=())
def described(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.new_tensor(x.stride()), x.flatten()])


described.register_fake(lambda x: x.new_empty(x.dim() + x.numel()))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_custom_operator_gets_eagers_strides(each_target, dynamic):
    def f(x):
        views = (x + 1)[:, :3], (x + 2)[0].expand(3, -1), (x + 3).unfold(1, 3, 2), x.contiguous(), x[1:]
        return [described(view) for view in views]

    check(f, torch.randn(9, 4).t(), exact=True, dynamic=dynamic, fallback="allow")
