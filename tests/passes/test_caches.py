"""Writes to a part of an argument, as to a key-value cache."""

import random

import pytest
import torch

import toroid
from support import assert_agrees, check, compiled, program
from toroid.dialects import host
from toroid.dialects.core.types import layout_of


class Always(toroid.Choices):
    def writes_in_place(self, written, elements):
        return True


def through_a_layer(cache, at, key):
    cache[1].index_copy_(1, at, key)
    return cache[1, :, :4].sum(1)


def through_two_layers(cache, at, key):
    cache[0, :, at] = key
    cache[1, :, 5:6] = key * 2
    return cache[:, :, :8].sum(2)


def into_a_batch_of_one(cache, at, key):
    cache[:1][0, 1:3].index_add_(1, at, key[:2])


@pytest.mark.parametrize("step", [through_a_layer, through_two_layers, into_a_batch_of_one])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_a_step_neither_copies_the_cache_nor_stores_all_of_it(step, order, each_target):
    cache = torch.randn(2, 4, 100, 8).permute(order).contiguous().permute(order)
    args = [cache, torch.tensor([3]), torch.randn(4, 1, 8)]
    candidate = program(toroid.from_torch(step, args))
    made = [op.result for op in candidate.module.walk() if isinstance(op, host.AllocOp | host.PlaceOp)]
    assert all(layout_of(buffer).count.constant <= 64 for buffer in made)
    check(step, *args)


def test_an_index_is_checked_against_the_view():
    def step(cache, at):
        cache[2:4].index_fill_(0, at, 1.0)

    with pytest.raises(IndexError):
        compiled(step, choices=Always())(torch.zeros(100, 8), torch.tensor([2]))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_random_writes_through_random_views(seed, dynamic):
    draw = random.Random(seed)
    choices = [0, 1, -1, slice(None), slice(None), slice(1, 2), slice(1, None), slice(0, 2), slice(None, None, 2)]
    plan = [((0, *draw.choices(choices, k=2), draw.choice(choices[3:5])), draw.randrange(4)) for _ in range(4)]

    def steps(cache, at):
        seen = []
        for index, how in plan:
            view = cache[index]
            seen.append(view.sum())
            if how == 0:
                view.copy_(cache[0, 0, 0] + 1)
            elif how == 1:
                view[..., 1:3] += 2
            elif how == 2:
                view.index_fill_(0, at * 0, 7.0)
            else:
                view.index_add_(-1, at, view[..., :2] * 3)
        return seen

    args = [torch.randint(9, (1, 3, 4, 5)).float(), torch.tensor([4, 2])]
    assert_agrees(compiled(steps, dynamic=dynamic, choices=Always(), fallback="allow"), steps, args, exact=True)


ADDRESSES = []


@torch.library.custom_op("toroid_tests::append", mutates_args=["keys", "values"])
def append(keys: torch.Tensor, values: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    ADDRESSES.append((keys.data_ptr(), values.data_ptr()))
    keys[3] += new
    values[4] -= new
    return new * 2


append.register_fake(lambda keys, values, new: torch.empty_like(new))


def twice(keys, values, new):
    append(keys, values, append(keys, values, new + 1))
    return keys[:8].sum(0)


def imported(function, args):
    """`from_torch` can't trace an operator that writes to its arguments."""
    return toroid.compile(torch.export.export(Calls(function), tuple(args)), target="interp", pipeline=()).module


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, keys, values, new):
        return self.function(keys, values, new)


@pytest.mark.parametrize("how", ["compiled", "program", "fx"])
def test_a_custom_operator_gets_the_cache_itself(how, each_target):
    args = [torch.randn(50, 4), torch.randn(50, 4), torch.randn(4)]
    candidate = compiled(twice, fallback="allow")
    if how != "compiled":
        candidate = program(imported(twice, args), fallback="allow")
    if how == "fx":
        (candidate := candidate.to_fx()).graph.eliminate_dead_code()
        candidate.recompile()
    assert_agrees(candidate, twice, args)
    ADDRESSES.clear()
    candidate(*args)
    assert [(args[0].data_ptr(), args[1].data_ptr())] * 2 == ADDRESSES


@pytest.mark.parametrize("seen", ["old value", "own tensor", "as an operand", "views", "copy"])
def test_a_custom_operator_writes_nothing_that_is_still_needed(seen, each_target):
    def step(keys, values, new):
        old = keys.clone()
        if seen == "own tensor":
            append(made := keys * 2, values, new)
            return made, old
        if seen == "views":
            return append(keys[5:], keys[:5], new), old
        append(old if seen == "copy" else keys, values, keys[0] if seen == "as an operand" else new)
        return old + keys

    check(step, torch.randn(50, 4), torch.randn(50, 4), torch.randn(4), fallback="allow")


def test_a_custom_operator_writes_to_numpy_arrays_too():
    args = [torch.randn(50, 4), torch.randn(50, 4), torch.randn(4)]
    arrays = [x.numpy().copy() for x in args]
    found = program(imported(twice, args), fallback="allow")(*arrays)
    expected = twice(*args)
    torch.testing.assert_close(list(map(torch.from_numpy, (found, *arrays))), [expected, *args])


class SmallBlocks(toroid.Choices):
    def masked_block(self, rows, keys):
        return 8


def built_in_attention(q, k, v, seen):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, seen)


def written_attention(q, k, v, seen):
    return (q @ k.mT).masked_fill(~seen, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize("target", ["cpu", "interp"])
@pytest.mark.parametrize("attention", [built_in_attention, written_attention])
def test_keys_beyond_the_mask_are_not_read(attention, target):
    q, k, v = torch.randn(2, 2, 3, 16), torch.randn(2, 2, 40, 16), torch.randn(2, 2, 40, 16)
    module = toroid.from_torch(attention, (q, k, v, torch.ones(2, 1, 3, 40, dtype=torch.bool)))
    candidate = program(module, choices=SmallBlocks(), pipeline="cpu", target=target)
    for length in (0, 1, 8, 9, 33, 40):
        seen = (torch.rand(2, 1, 3, 40) < 0.5) & (torch.arange(40) < length)
        seen[1, 0, 2, length - 1] = length > 0
        unread = (torch.arange(40) >= max(-(-length // 8), 1) * 8)[:, None]
        found = candidate(q, k.masked_fill(unread, torch.nan), v.masked_fill(unread, torch.nan), seen)
        torch.testing.assert_close(found, attention(q, k, v, seen), equal_nan=True)


def test_a_trimmed_cache_under_symbolic_sizes_and_beside_a_library_call():
    def f(q, k, v, seen):
        return built_in_attention(torch.linalg.inv(q), k, v, seen), built_in_attention(q, v, k, seen)

    k, v = (torch.nn.Parameter(torch.randn(1, 2, 40, 4), requires_grad=False) for _ in range(2))
    q, seen = torch.eye(4) + torch.rand(1, 2, 4, 4) / 8, (torch.arange(40) < 11)[None]
    check(f, q, k, v, seen, dynamic=True, choices=SmallBlocks(), fallback="allow")


def test_a_trimmed_program_passes_check_each_and_becomes_an_fx_graph():
    args = torch.randn(1, 2, 1, 8), torch.randn(1, 2, 40, 8), torch.randn(1, 2, 40, 8), (torch.arange(40) < 5)[None]
    candidate = program(toroid.from_torch(built_in_attention, args), choices=SmallBlocks(), check_each=True)
    assert "host.item" in str(candidate.module)
    for each in (candidate, candidate.to_fx()):
        torch.testing.assert_close(each(*args), built_in_attention(*args))
