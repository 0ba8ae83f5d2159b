"""Control flow and sizes that depend on data, through `torch.compile`, on every target."""

import pytest
import torch
from torch._higher_order_ops import scan

import toroid
from support import DEFAULTS, assert_agrees, assert_gradients_agree, checked_pipeline, compiled
from toroid.passes.pipeline import CPU, TRITON


@pytest.fixture(params=["cpu", "interp", "triton"], autouse=True)
def _target(request, monkeypatch):
    if request.param == "triton":
        request.getfixturevalue("interpreted_triton")
    monkeypatch.setitem(DEFAULTS, "target", request.param)
    passes = {"cpu": CPU, "triton": TRITON, "interp": ()}[request.param]
    monkeypatch.setitem(DEFAULTS, "pipeline", checked_pipeline(passes))
    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        yield


def check_each(function, *cases, **options):
    """One compilation serves them all."""
    candidate = compiled(function, **options)
    assert_agrees(candidate, function, cases[0])
    with torch._dynamo.config.patch(error_on_recompile=True):
        for args in cases[1:]:
            assert_agrees(candidate, function, args)


def test_an_item_sizes_what_follows():
    def f(x, count, shift, scale):
        n = count.sum().item()
        torch._check(n >= 0)
        ramp = (torch.arange(n) * scale.sum().item()).softmax(0)
        return x.exp().sum() + ramp.sum(), ramp.cumsum(0) + shift.sum().item(), x + n

    x = torch.randn(5)
    check_each(f, *([x, *map(torch.tensor, (n, shift, 0.25))] for n, shift in ((19, -3), (0, 2), (700, 0))))


def test_a_failed_assertion_raises():
    def f(x, count):
        n = count.sum().item()
        torch._check(n >= 0)
        torch._check(n <= 5)
        return x[:n] * 2

    candidate, x = compiled(f), torch.randn(5)
    assert torch.equal(candidate(x, torch.tensor(3)), x[:3] * 2)
    for bad in (-1, 6):
        with pytest.raises(RuntimeError, match="needs"):
            candidate(x, torch.tensor(bad))


def test_a_select_at_a_run_time_index():
    def f(x, at):
        return x[at.sum().item()] + 1

    x = torch.randn(4, 6)
    check_each(f, *([x, torch.tensor(at)] for at in (2, -1, -4)))
    with pytest.raises((RuntimeError, IndexError)):
        compiled(f)(x, torch.tensor(4))


def test_nonzero_and_masks():
    def f(x):
        return (x > 0).nonzero(), x[x > 0] * 2, x[x[:, 0] > 0].sum(0), x.masked_select(x[0] < 0)

    check_each(f, [torch.randn(4, 9)], [-torch.rand(4, 9)], [torch.rand(4, 9)])


def test_an_extern_binds_a_size():
    check_each(lambda x: x.unique() * 2, *([torch.randint(high, (20,))] for high in (3, 50)), fallback="allow")


@pytest.mark.parametrize("dynamic", [False, True])
def test_cond(dynamic):
    def f(x, y):
        return torch.cond(x.sum() > 0, lambda x, y: x.exp(), lambda x, y: y * x.shape[0], (x, y)).sin()

    check_each(f, *([sign * torch.rand(4, 3), torch.rand(4, 9)] for sign in (1, -1)), dynamic=dynamic)


def test_while_leaves_its_inputs_alone():
    def f(store, steps):
        def advance(i, a, b):
            return i + 1, b + store[:5], torch.cond(i % 2 == 0, lambda a: a * 2, lambda a: -a, (a,))

        return torch.while_loop(
            lambda i, a, b: i < steps, advance, (torch.zeros_like(steps), store[5:] + 0, torch.ones(5))
        )

    check_each(f, *([torch.arange(10.0), torch.tensor(steps)] for steps in (3, 1)))


def test_while_carries_an_integer():
    def f(x):
        count, x = torch.while_loop(lambda i, x: x.sum() < 100, lambda i, x: (i + 1, x * 2), (0, x))
        return x + count

    check_each(f, [torch.ones(4)], [torch.full((4,), 99.0)])


def test_gradients_through_control_flow():
    def f(x, w):
        def step(state, row):
            return (state @ w + row).tanh(), state * row

        state, outputs = scan(step, torch.zeros(3), x)
        looped = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, (y @ w).sin()), (torch.tensor(0), state))[1]
        return outputs, looped, torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (w,))

    assert_gradients_agree(f, [torch.randn(4, 3, requires_grad=True), torch.randn(3, 3, requires_grad=True)])


def test_a_region_is_compiled_once_however_often_it_is_called():
    class Counting(toroid.Choices):
        asked = 0

        def should_inline(self, candidate):
            self.asked += 1
            return True

    @torch.compiler.nested_compile_region
    def layer(x):
        return (x * 2).sin()

    counts = []
    for function in (layer, lambda x: layer(layer(layer(x)))):
        check_each(lambda x, function=function: function(x), [torch.randn(8)], choices=(choices := Counting()))
        counts.append(choices.asked)
    assert counts[0] == counts[1]
