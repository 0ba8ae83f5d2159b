"""Where eager raises, so does the compiled function."""

import re

import pytest
import torch
import torch.nn.functional as F

import toroid
from support import compiled

R, HALF = torch.randn, torch.tensor([3.0, 100.0], dtype=torch.float16)

BY_ARGUMENTS = {
    "output padding": (lambda x, w: F.conv_transpose2d(x, w, stride=2, output_padding=2), R(1, 3, 5, 5), R(3, 4, 3, 3)),
    "clamp": (lambda x: x.clamp(min=-1e6), HALF),
    "clamp of a large tensor": (lambda x: x.clamp(max=1e6), HALF.repeat(20_000)),
    "masked_fill": (lambda x: x.masked_fill(x > 5, -1e9), HALF),
    "softmax of integers": (lambda x: x.softmax(0), torch.arange(4)),
    "a product of two dtypes": (torch.mm, R(3, 3), R(3, 3).double()),
}
BY_ELEMENTS = {
    "bernoulli": (torch.bernoulli, torch.tensor([0.2, 1.5])),
    "bernoulli_": (lambda p: torch.empty(2).bernoulli_(p), torch.tensor([-0.1, 0.5])),
    "binary_cross_entropy": (F.binary_cross_entropy, torch.tensor([0.5, 1.5]), torch.ones(2)),
    "its target": (F.binary_cross_entropy, torch.tensor([0.5, 0.5]), torch.tensor([1, torch.nan])),
    "max_unpool": (lambda x, i: F.max_unpool2d(x, i, 2), R(1, 1, 1), torch.tensor([[[-1]]])),
    "sorter": (lambda x, s: torch.searchsorted(x, x[:1] - 9, sorter=s), R(5), torch.tensor([0, 1, 2, 3, 5])),
}


@pytest.mark.parametrize("name", BY_ARGUMENTS)
def test_a_call_that_eager_refuses_gives_eagers_error(name):
    function, *args = BY_ARGUMENTS[name]
    with pytest.raises(RuntimeError) as eager:
        function(*args)
    with pytest.raises(type(eager.value), match=re.escape(str(eager.value).partition("\n")[0])):
        compiled(function, fallback="allow")(*args)


@pytest.mark.parametrize("name", BY_ELEMENTS)
def test_elements_that_eager_refuses_are_checked_natively(name):
    function, *args = BY_ELEMENTS[name]
    with pytest.raises(RuntimeError):
        function(*args)
    with pytest.raises(RuntimeError, match="out of range"):
        compiled(function)(*args)


def test_trying_a_call_draws_no_random_numbers():
    before = torch.get_rng_state()
    toroid.from_torch(lambda x: F.dropout(x) + torch.rand(4), [torch.ones(4)])
    assert torch.equal(torch.get_rng_state(), before)


def test_an_inference_tensor_is_written_only_in_inference_mode():
    def double(x):
        return x.mul_(2) + 1

    for function in (compiled(double), toroid.compile(toroid.from_torch(double, [torch.ones(4)]))):
        with torch.inference_mode():
            x = torch.ones(4)
            assert function(x).tolist() == [3] * 4
        with pytest.raises(RuntimeError, match="inference tensor outside InferenceMode"):
            function(x)


MASK, COUNTS = torch.tensor([True, False, True, False]), torch.tensor([3, 0, 1])
VALID_FOR_SOME_ELEMENTS = {
    "segments": (lambda x, n: torch.segment_reduce(x, "sum", lengths=n), R(4), COUNTS),
    "masked_scatter": (torch.masked_scatter, R(4), MASK, R(2)),
    "index_put": (lambda x, mask, values: x.index_put([mask], values), R(4), MASK, R(2)),
}


@pytest.mark.parametrize("name", VALID_FOR_SOME_ELEMENTS)
def test_a_call_whose_validity_depends_on_elements_stays_native(name):
    function, *args = VALID_FOR_SOME_ELEMENTS[name]
    torch.testing.assert_close(compiled(function)(*args), function(*args))
