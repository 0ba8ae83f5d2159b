"""Programs whose natural axis is too short for a vector: narrow convolutions, bags, pooling and interleaved results."""

import random

import pytest
import torch
import torch.nn.functional as F

import toroid
from support import MACHINES, assert_gradients_agree, check, compiled, program, tiled_for, whole_numbers


def random_convolution(rng):
    rank, groups, transposed = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 9]), rng.random() < 0.5
    inputs, outputs = rng.choice([1, 1, 3, 16]), rng.choice([1, 2, 3])
    kernel, stride, dilation = ([rng.randint(1, most) for _ in range(rank)] for most in (4, 3, 2))
    padding = [rng.randint(0, width // 2) for width in kernel]
    extra = [rng.randrange(step) if transposed else 0 for step in stride]
    x = whole_numbers(2, groups * inputs, *[8] * (rank - 1), rng.choice([9, 37]), below=3)
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)

    def convolve(x, weight):
        return torch.convolution(x, weight, None, stride, padding, dilation, transposed, extra, groups)

    return convolve, [x, whole_numbers(*channels, *kernel, below=3)]


@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_with_few_outputs(seed):
    convolve, args = random_convolution(random.Random(seed))
    if seed % 4:
        check(convolve, *args, exact=True, choices=tiled_for(MACHINES[seed % 3]))
    else:
        assert_gradients_agree(convolve, [x.requires_grad_() for x in args])


@pytest.mark.parametrize("machine", MACHINES)
def test_rows_that_take_turns_in_memory(machine):
    def woven(x):
        return torch.stack([x, -x], -1), torch.stack([x, x + 1, x * x], -1), F.pixel_shuffle(x, 2)

    check(woven, whole_numbers(2, 4, 3, 45), exact=True, choices=tiled_for(machine))


def test_bags_of_any_length():
    def bags(table, ids, offsets, weights):
        plain = [F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=3) for mode in ("sum", "mean", "max")]
        weighted = F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights)
        return *plain, weighted, F.embedding_bag(ids.view(4, 10), table, mode="mean")

    check(bags, whole_numbers(7, 19), torch.randint(7, (40,)), torch.tensor([0, 0, 1, 30, 40]), whole_numbers(40))


@pytest.mark.parametrize("padding", [None, 3])
def test_the_gradients_of_bags(padding):
    ids, offsets, weights = torch.randint(7, (40,)), torch.tensor([0, 0, 1, 30, 40]), whole_numbers(40)

    def bags(table):
        plain = [F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=padding) for mode in ("sum", "mean")]
        weighted = F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights, padding_idx=padding)
        return torch.cat([*plain, weighted, F.embedding_bag(ids.view(4, 10).int(), table, padding_idx=padding)])

    assert_gradients_agree(bags, [torch.randn(7, 19, requires_grad=True)])


def test_an_index_stays_one_number_under_the_mask_of_a_tail():
    def bags(table, ids):
        return F.embedding_bag(ids, table)

    table, ids = whole_numbers(7, 57), torch.randint(7, (5, 4))
    lines = str(program(toroid.from_torch(bags, [table, ids])).module).splitlines()
    bindings = [line for line in lines if "kernel.index" in line]
    assert bindings and not any("lane0" in line for line in bindings)
    check(bags, table, ids, exact=True)
    ids[4, 3] = 7
    with pytest.raises(IndexError):
        compiled(bags)(table, ids)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    ("outputs", "groups", "width"), [(20, 1, 5), (36, 4, 9), (36, 36, 7), (36, 36, 6), (36, 36, 21)]
)
def test_a_convolution_stores_its_channels_first(outputs, groups, width, machine):
    def convolve(x, weight):
        return F.conv2d(x, weight, padding=1, groups=groups)

    args = whole_numbers(12, 36, 7, width), whole_numbers(outputs, 36 // groups, 3, 3)
    check(convolve, *args, exact=True, choices=tiled_for(machine))


@pytest.mark.parametrize("seed", range(8))
def test_a_narrow_convolution_and_its_gradients(seed):
    """Its windows hold an even or an odd number of terms, for a machine with a dot instruction and for one without."""
    rng = random.Random(seed)
    inputs, outputs, kernel = rng.choice([3, 10, 22, 32]), rng.choice([16, 40]), rng.choice([(1, 1), (2, 3), (3, 3)])
    x = whole_numbers(4, inputs, 9, 10, below=2, dtype=torch.bfloat16)
    weight = whole_numbers(outputs, inputs, *kernel, below=2, dtype=torch.bfloat16)

    def both_ways(x, weight):
        y = F.conv2d(x, weight, padding=1)
        geometry = [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True, True, False]
        return y, *torch.ops.aten.convolution_backward(y.sign(), x, weight, None, *geometry)[:2]

    choices = tiled_for("avx2") if seed % 4 == 3 else toroid.Choices(toroid.Target.named("znver4"))
    expected = [each.bfloat16() for each in both_ways(x.float(), weight.float())]
    assert all(map(torch.equal, compiled(both_ways, choices=choices)(x, weight), expected))


@pytest.mark.parametrize("dynamic", [False, True])
def test_vectors_that_cross_the_ends_of_padded_rows(dynamic):
    def f(x, y):
        return x[:, 1:].flatten() + y[:, 2:].flatten()

    check(f, whole_numbers(71, 101), whole_numbers(100, 73), exact=True, dynamic=dynamic)


def test_adaptive_windows_that_overlap_or_repeat():
    def pooled(x):
        return [pool(x, size) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d) for size in ((3, 7), (13, 30))]

    check(pooled, torch.randn(2, 3, 11, 23))


def test_a_result_that_is_large_enough_for_huge_pages():
    check(lambda x: x[:, None] + x, torch.arange(1100.0), exact=True)


@pytest.mark.parametrize("shape", [(2, 16, 9, 7), (3, 40, 90, 61)])
def test_a_depthwise_convolution_pads_an_argument_as_it_goes(shape):
    x = whole_numbers(*shape).contiguous(memory_format=torch.channels_last)
    check(lambda x, w: F.conv2d(x, w, padding=2, groups=len(w)), x, whole_numbers(shape[1], 1, 5, 5), exact=True)


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("seed", range(3))
def test_several_lookups_share_one_gradient(seed):
    torch.manual_seed(seed)
    table, picks = whole_numbers(7, 3).requires_grad_(), torch.randint(7, (3, 11))
    assert_gradients_agree(lambda x, i: x[i[0]] * x[i[1]] + x[i[2]], [table, picks])
