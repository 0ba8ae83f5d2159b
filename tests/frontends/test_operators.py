"""Operators through `torch.compile`, against eager, with no fallback, on both targets."""

import math

import pytest
import torch
import torch.nn.functional as F

from support import assert_gradients_agree, check, compiled, whole_numbers

NAN, INF = math.nan, math.inf

on_each_target = pytest.mark.usefixtures("each_target")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@on_each_target
def test_activations(dtype):
    def f(x):
        return F.gelu(x), F.silu(x), x.sigmoid(), x.tanh(), x.abs().rsqrt(), x.sin() * x.cos(), x**3, x / 2.7

    check(f, torch.randn(7, 37).to(dtype))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
@on_each_target
def test_integer_arithmetic_wraps_and_floors(dtype):
    def f(a, b):
        truncated = torch.div(a, b, rounding_mode="trunc")
        return a // b, a % b, truncated, torch.fmod(a, b), (a * 57 + a).long(), -a, a << 3, a >> 1, ~a, a**3

    check(f, torch.arange(-40, 41).to(dtype).view(-1, 1), torch.tensor([-7, -1, 1, 3, 50]).to(dtype), exact=True)


@on_each_target
def test_comparisons_promote_as_eager_does():
    def f(small, half):
        return (small > 100.5, small == 300, half > 0.1, half == small, small * 0.5, half * torch.tensor(0.3).double())

    check(f, torch.arange(256).to(torch.uint8), torch.linspace(0, 0.2, 256).bfloat16(), exact=True)


@on_each_target
def test_nan_infinity_and_signed_zero_survive():
    def f(a, b):
        algebra = a * 0, a - a, 1 / (a + 0.0), 1 / (a * 1), a.exp().log().isinf()
        return *algebra, torch.maximum(a, b), a.clamp(-1, 1), torch.fmin(a, b), a // b, a % b

    values = torch.tensor([NAN, -INF, -2.5, -0.0, 0.25, 200.0, INF])
    check(f, values.repeat_interleave(7), values.repeat(7), exact=True)


@on_each_target
def test_a_value_is_rounded_once_for_all_its_users():
    def f(x, scores):
        y = x / 2.7
        return (y == y.amax(1, keepdim=True)).any(1), (scores * 3.7e12).softmax(-1)

    check(f, torch.randn(9, 150).bfloat16(), torch.randn(3, 45), exact=True)


@pytest.mark.parametrize("dim", [0, 1])
def test_reductions_with_ties_nan_and_tails(each_machine, dim):
    def f(x, small):
        return (x.argmax(dim), *x.min(dim), x.amax(dim), small.amin(dim), (-small).argmax(dim), (x > 2).all(dim))

    x = (torch.arange(37 * 83) % 5).float().view(37, 83)
    x[1, 20] = x[1, 35] = x[36, 82] = NAN
    x[3], x[:, 4] = -INF, INF
    check(f, x, torch.randint(3, 120, (37, 83), dtype=torch.int8), exact=True, choices=each_machine)


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_sums_stay_accurate(dynamic, each_target):
    def f(x):
        return x.sum(), x.view(-1, 20).sum(0), (x + 3000).var(), x.cumsum(0)[-1]

    x = torch.rand(6_000_000 if each_target == "cpu" else 600_000) + 0.1  # Triton's interpreter is slow
    for found, exact in zip(compiled(f, dynamic=dynamic)(x), f(x.double()), strict=True):
        torch.testing.assert_close(found.double(), exact, rtol=2e-6, atol=0)


@on_each_target
def test_normalisations_and_losses():
    def f(x, w, b, labels):
        rows = x.flatten(1)
        norms = F.layer_norm(x, x.shape[-1:]), F.group_norm(x, 2, w, b), F.batch_norm(x, b, w.abs() + 1, w, b)
        return (
            *norms,
            rows.log_softmax(1),
            F.cross_entropy(rows, labels, ignore_index=-(10**9)),
            *torch.var_mean(x, 0),
        )

    check(f, torch.randn(3, 4, 50), torch.randn(4), torch.randn(4), torch.tensor([199, -(10**9), 0]))


@on_each_target
def test_scans():
    def f(x, n):
        return x.cumsum(0), x.cumsum(1), x.sign().cumprod(1), n.cumsum(1), (n > 0).cumsum(0)

    check(f, whole_numbers(19, 53), whole_numbers(19, 53, dtype=torch.int32), exact=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@on_each_target
def test_pooling(layout):
    def f(x):
        largest = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
        means = F.avg_pool2d(x, 4, 3, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
        return *largest, *means, F.max_pool2d(x, 2, 1, dilation=2)

    x = whole_numbers(2, 18, 11, 39)
    x[0, 0, 2, 2:4], x[1, 1] = NAN, -INF
    check(f, x.contiguous(memory_format=layout))


@on_each_target
def test_gathers():
    def f(x, i):
        return (x[i], x[:, i], x[i, :, i], x[:, i, i - 1], F.embedding(i.abs(), x[0]), x.gather(2, i.abs()[None]))

    check(f, torch.randn(6, 7, 20), torch.tensor([[-1, 5, 0], [2, -5, 2]]), exact=True)


@on_each_target
def test_views_padding_and_concatenation():
    def f(x):
        y = x.clone()
        y[1::2, 3:] = 7
        strided = (x * 2)[1:].as_strided((3, 2), (5, 7), 4) + 1
        joined = torch.cat([torch.empty(0), x, x[:, :3].flip(1)], -1)
        return (
            y,
            strided,
            joined,
            F.pad(x, (2, -1, 0, 3), value=0.5),
            x.repeat(2, 1, 2),
            torch.stack(x.unbind(0)[::-1], 1),
        )

    check(f, torch.randn(5, 21), exact=True)


def test_lanes_that_are_shuffled_into_place(each_machine):
    def f(x, gapped):
        gapped.mul_(2)
        pairs = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) + x
        margins = F.pad(x, (3, 2, 1, 0), mode="reflect"), F.pad(x, (0, 4), mode="replicate")
        return (
            pairs,
            x.repeat_interleave(2, -1),
            x.flip(-1),
            x[..., 1::3] + 1,
            x.roll((5, -1), (2, 0)),
            x.roll(3),
            *margins,
        )

    check(f, torch.randn(2, 5, 86), torch.randn(7, 150)[:, ::3], exact=True, choices=each_machine)


@on_each_target
def test_empty_and_scalar_tensors():
    def f(nothing, scalar):
        sums = nothing.sum(1), nothing.prod(1), nothing.mT @ nothing, F.pad(nothing, (0, 0, 1, 1))
        return *sums, nothing + scalar, scalar.sum(), scalar.argmax(), scalar.cumsum(0), scalar.softmax(0)

    check(f, torch.empty(2, 0, 5), torch.tensor(1.5), exact=True)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 70, 33), (3, 5, 2), (7, 1, 9), (13, 37, 75), (530, 17, 50), (20, 1100, 300)]
)
def test_matmul_in_every_transposition(each_machine, m, k, n):
    def f(a, b, at, bt, bias):
        return a @ b, at.T @ b, F.linear(a, bt, bias).relu(), at.T @ bt.T

    shapes = (m, k), (k, n), (k, m), (n, k), (n,)
    check(f, *(whole_numbers(*shape) for shape in shapes), exact=True, choices=each_machine)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int8, torch.int64])
@on_each_target
def test_batched_matmul_keeps_its_dtype(dtype):
    check(torch.bmm, whole_numbers(3, 9, 21, dtype=dtype), whole_numbers(3, 21, 70, dtype=dtype), exact=True)


@on_each_target
def test_attention():
    def f(q, k, v, keep):
        attend = F.scaled_dot_product_attention
        grouped = attend(q, k[:, :2], v[:, :2], enable_gqa=True)
        return attend(q, k, v, is_causal=True), attend(q, k, v, attn_mask=keep, scale=0.3), grouped

    keep = torch.rand(2, 1, 37, 37) > 0.4
    keep[0, 0, 5] = False
    check(f, *(torch.randn(2, 4, 37, 24) for _ in range(3)), keep)


@on_each_target
def test_in_place_optimiser_step():
    def f(p, g, m, v):
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        p.addcdiv_(m, v.sqrt() + 1e-8, value=-1e-3)

    check(f, *(torch.rand(30, 33) + 0.1 for _ in range(4)))


@on_each_target
def test_integer_linspace_rounds_as_eager_does():
    check(lambda x: x + torch.linspace(-2, 3, 50, dtype=torch.int64), torch.arange(50), exact=True, fallback="allow")


@pytest.mark.parametrize(("dtype", "length"), [(torch.float32, 11), (torch.float64, 5), (torch.int8, 40)])
@on_each_target
def test_sorts_are_stable_with_nan_last(dtype, length):
    def f(x):
        return *x.sort(stable=True), x.sort(dim=0, stable=True, descending=True).indices

    x = whole_numbers(3, length, dtype=dtype)
    if dtype.is_floating_point:
        x[0, :5] = torch.tensor([NAN, -0.0, -NAN, 0.0, -INF])
    check(f, x, exact=True)


@on_each_target
def test_a_sort_longer_than_a_tile():
    check(
        lambda x: (*x.sort(stable=True), *(x + torch.arange(2500) / 4096).topk(3)), whole_numbers(2, 2500), exact=True
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_top_few_of_a_long_row(dtype):
    """They may lie far apart, side by side, or in the last group, which is short."""
    x = torch.stack([torch.randperm(1003), torch.arange(1003), -torch.arange(1003)]).to(dtype) - 500
    x[0, 77], x[0, 5], x[1, 8] = NAN, INF, -INF
    check(lambda x: (*x.topk(7), *x.t().topk(20, dim=0, largest=False), (x // 400).topk(9).values), x, exact=True)


@pytest.mark.parametrize("dynamic", [False, True])
@on_each_target
def test_searches(dynamic):
    def f(x, edges, rows, order):
        buckets = torch.bucketize(x, edges), torch.bucketize(x, edges, right=True, out_int32=True)
        return *buckets, torch.searchsorted(rows, x, side="right", sorter=order), torch.bucketize(x, rows[0])

    x, rows = whole_numbers(3, 50), whole_numbers(3, 9)
    x[0, 0] = NAN
    check(f, x, torch.tensor([-3.0, 0, 0, 0, 2.5, 4]), rows, rows.argsort(), exact=True, dynamic=dynamic)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int8])
@on_each_target
def test_scatters_count_every_duplicate(dtype):
    def f(base, index, source):
        kinds = [("sum", True), ("prod", False), ("amax", False), ("amin", True), ("mean", False)]
        reduced = [base.scatter_reduce(0, index, source, kind, include_self=own) for kind, own in kinds]
        return *reduced, base.index_put((index[:, 0] - 5, index[:, 1]), source[:, 0], accumulate=True)

    source = whole_numbers(40, 18, dtype=dtype, below=2)
    if dtype.is_floating_point:
        source[3, 3], source[4, 4] = NAN, -NAN
    check(f, whole_numbers(6, 20, dtype=dtype), torch.randint(5, (40, 18)), source)


@on_each_target
def test_scatters_write_in_place_only_when_the_old_values_are_dead():
    def f(cache, rows, fresh):
        before = cache.index_copy(0, rows, -fresh)
        cache[rows] = fresh
        return before, cache.index_add(0, rows, cache[:2], alpha=2), cache.index_fill(1, rows - 5, 7)

    check(f, whole_numbers(6, 37), torch.tensor([4, 1]), whole_numbers(2, 37), exact=True)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@on_each_target
def test_every_float8_converts_as_in_eager(dtype):
    def f(narrow, wide):
        return narrow.float(), wide.to(dtype).float(), torch.cat([narrow, narrow]).half()

    narrow = torch.arange(256).to(torch.uint8).view(dtype)
    ordered = narrow.float().sort().values
    ties = (ordered[1:] + ordered[:-1]) / 2
    saturates = torch.tensor(1e5).to(dtype).float().isfinite()  # older releases give NaN, and are left to ATen
    check(
        f,
        narrow,
        torch.cat([ordered, ties, ties * 1.0001, ties * 0.9999, torch.tensor([1e5, -INF, 61440])]),
        exact=True,
        fallback="error" if saturates or dtype is torch.float8_e5m2 else "allow",
    )


@on_each_target
def test_random_numbers_follow_the_seed_and_not_the_fusion():
    def f(x):
        row = torch.rand_like(x[0])
        return x * row, row.flip(0), torch.randn_like(x), torch.randint_like(x, 3, 10), F.dropout(x, 0.25)

    candidate, x = compiled(f), torch.ones(100, 300)
    torch.manual_seed(1)
    spread, flipped, normal, whole, dropped = first = candidate(x)
    assert not torch.equal(candidate(x)[0], spread)
    torch.manual_seed(1)
    torch.testing.assert_close(candidate(x), first, rtol=0, atol=0)
    assert torch.equal(spread, flipped.flip(0).expand(100, -1)) and 0 <= spread.min() < spread.max() < 1
    assert whole.unique().tolist() == list(range(3, 10))
    moments = [normal.mean(), normal.var(), whole.mean(), dropped.mean(), (dropped == 0).float().mean()]
    torch.testing.assert_close(torch.stack(moments), torch.tensor([0, 1, 6, 1, 0.25]), rtol=0, atol=0.04)


@on_each_target
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 4, 9, 31), (6, 2, 3, 2), {"stride": 2, "padding": (1, 2), "groups": 2}),
        ((1, 3, 20), (3, 1, 4), {"dilation": 2, "groups": 3}),
        ((2, 2, 4, 5, 3), (5, 2, 1, 2, 3), {"padding": 1}),
    ],
)
def test_convolutions_and_their_gradients(shape, filters, options, transposed):
    convolve = getattr(F, f"conv{'_transpose' * transposed}{len(shape) - 2}d")
    groups = options.get("groups", 1)
    weights = (shape[1], filters[0] // groups, *filters[2:]) if transposed else filters
    args = [whole_numbers(*each).requires_grad_() for each in (shape, weights, filters[:1])]

    def f(x, w, b):
        return convolve(x, w, b, **options)

    assert_gradients_agree(f, args, fallback="allow" if args[0].is_cuda else "error")


@on_each_target
def test_pooling_gradients():
    def f(x):
        fixed = F.avg_pool2d(x, (4, 3), (3, 2), 1, ceil_mode=True, count_include_pad=False), F.max_pool2d(x, 3, 2, 1)
        return *fixed, F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_max_pool2d(x, (5, 2)), F.adaptive_avg_pool3d(x, 2)

    assert_gradients_agree(f, [torch.randn(2, 3, 9, 8, requires_grad=True)])


@on_each_target
def test_order_statistics_and_running_extremes():
    def f(x, ties):
        running = *ties.cummax(1), *ties.cummin(0), x.logcumsumexp(1)
        return *running, *x.kthvalue(3, 1), *ties.median(1), ties.nanmedian(), x.histc(5, -1, 1), torch.pdist(x, 1.5)

    ties = whole_numbers(4, 15)
    ties[1, 4] = ties[1, 9] = NAN
    check(f, torch.randn(4, 15), ties)


@on_each_target
def test_diagonals_masks_and_bags():
    def f(x, mask, ids):
        diagonals = x.diagonal(-1, 2, 0) + 1, x.diagonal_scatter(x[:, 0, :2], 3, 1, 2)
        bags = [F.embedding_bag(ids, x[0], ids.new_tensor([0, 2, 2]), mode=mode) for mode in ("mean", "max")]
        return *diagonals, *bags, x.masked_scatter(mask, x.flip(0)), mask.nonzero_static(size=17), x.round(decimals=1)

    check(f, torch.randn(3, 4, 5), torch.rand(4, 5) > 0.5, torch.tensor([3, 0, 1, 1, 2]))


def test_runs_of_equal_values():
    def f(x):
        both = {"return_inverse": True, "return_counts": True}
        whole = *torch.unique(x, **both), *torch.unique_consecutive(x, **both), torch.unique(x + 1)
        return *whole, *torch.unique(x, dim=0, **both), *torch.unique_consecutive(x, dim=0, **both), *x.mode(0)

    check(f, whole_numbers(14, 2, below=2), exact=True)


@on_each_target
def test_histograms_and_segments():
    def f(x, weights, lengths):
        edges = torch.tensor([-1, -0.25, 0, 2])
        counts = x.histc(7), *x.histogram(5, weight=weights, density=True), *x.histogram(edges)
        ends = {"offsets": lengths.cumsum(0), "initial": 2}
        segments = [torch.segment_reduce(x, kind, lengths=lengths) for kind in ("mean", "max", "prod")]
        return *counts, torch.histogramdd(x, [2, 3, 2]), *segments, torch.segment_reduce(x, "mean", **ends)

    with torch.device("cpu"):  # eager has no histogram on a GPU
        check(f, torch.randn(9, 3), torch.rand(9, 3), torch.tensor([2, 0, 4, 3]))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: x.histc(3), torch.tensor([1, INF])),
        (lambda x: torch.segment_reduce(torch.ones(4), "sum", lengths=x), torch.tensor([1, 2])),
        (lambda x: x.index_put((x > 0,), x[:2]), torch.ones(3)),
    ],
)
def test_what_eager_refuses_for_its_data_is_refused(function, argument):
    for candidate in (function, compiled(function)):
        with pytest.raises(RuntimeError):
            candidate(argument)


@on_each_target
def test_masks_with_values_pivots_and_hashes():
    def f(x, mask, packed, pivots):
        rows = x.index_put((mask,), x[0, 0]), x.index_put((mask,), x[:2, 1], accumulate=True)
        return *rows, *torch.lu_unpack(packed, pivots), torch.hash_tensor(x, [0, -1]).view(torch.int64) + 0

    x = torch.randn(3, 4, 5)
    check(f, x, torch.arange(12).view(3, 4) % 7 == 2, *torch.linalg.lu_factor(x))


@pytest.mark.parametrize("align_corners", [False, True])
def test_resampling(align_corners):
    def f(x, grid):
        options = {"align_corners": align_corners}
        sizes = [("bilinear", {"size": (4, 23)}), ("bicubic", {"scale_factor": (1.05, 0.4)})]
        resized = [F.interpolate(x[0], mode=mode, antialias=True, **size, **options) for mode, size in sizes]
        modes = [("bilinear", "zeros"), ("nearest", "border"), ("bilinear", "reflection")]
        return *resized, *(F.grid_sample(x, grid, *each, **options) for each in modes)

    check(f, torch.rand(2, 2, 3, 9, 14), torch.randn(2, 3, 2, 5, 3))


def test_views_of_an_argument_follow_its_offset():
    functions = [lambda x: (*x.split(2), x[1:].unfold(0, 2, 2)), lambda x: x.as_strided((2,), (3,), 1)]
    for function, base in zip(functions, torch.randn(2, 20), strict=True):
        candidate = compiled(function)
        for start in (0, 5):
            torch.testing.assert_close(candidate(base[start : start + 8]), function(base[start : start + 8]))
