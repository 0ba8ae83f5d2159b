"""Gradients own their memory, keep eager's precision, and see what the forward pass saw."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad

import toroid
from support import compiled


def gradients(function, *args):
    args = [x.detach().clone().requires_grad_() for x in args]
    result = function(*args)
    weights = torch.arange(result.numel()).view(result.shape) % 7 - 2.5
    return torch.autograd.grad(result, args, weights.to(result.dtype))


@pytest.mark.parametrize("target", ["cpu", "interp", "triton"])
def test_summed_parameters_each_get_a_gradient_of_their_own(target):
    a, b = nn.Parameter(torch.ones(6)), nn.Parameter(torch.ones(6))
    compiled(lambda x: (x + (a + b)).square().sum(), target=target)(torch.ones(4, 6)).backward()
    a.grad.zero_()
    assert b.grad.tolist() == [24] * 6


NORMS = {
    "layer": lambda x, w, b: F.layer_norm(x, (6,), w, b),
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, True),
    "running": lambda x, w, b: F.batch_norm(x, torch.zeros_like(w), torch.ones_like(w), w, b, True),
    "group": lambda x, w, b: F.group_norm(x, 2, w, b),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_of_bf16_with_f32_weights_keeps_its_statistics_in_f32(name):
    args = (torch.randn(8, 6, 6) + 30).bfloat16(), torch.randn(6), torch.randn(6)
    exact = gradients(NORMS[name], *(x.double() for x in args))
    for true, eager, ours in zip(
        exact, gradients(NORMS[name], *args), gradients(compiled(NORMS[name]), *args), strict=True
    ):
        allowed, found = ((x.double() - true).norm() / true.norm() for x in (eager, ours))
        assert ours.dtype == eager.dtype and found <= max(3 * allowed, 1e-4)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[0], lambda x: x[:, ::2].repeat(1, 2)[:1]])
def test_the_backward_pass_sees_a_buffer_as_the_forward_pass_read_it(view):
    def run(wrap):
        centre = torch.linspace(1, 2, 24).view(4, 6)

        def f(x):
            y = (x - view(centre)).tanh() * x
            centre.lerp_(x.detach(), 0.9)
            return y

        return gradients(wrap(f), torch.arange(24.0).view(4, 6) / 9), centre

    torch.testing.assert_close(run(compiled), run(lambda f: f))


def test_a_tangent_is_carried_through_or_refused(caplog):
    x, tangent = torch.randn(5), torch.randn(5)
    for fallback in ("allow", "error"):
        function = compiled(lambda x: x.sin() * 2, fallback=fallback)
        function(x)  # compiled before there is any tangent
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, tangent)
            if fallback == "allow":
                torch.testing.assert_close(forward_ad.unpack_dual(function(dual)).tangent, 2 * x.cos() * tangent)
                assert "forward-mode differentiation" in caplog.text
            else:
                with pytest.raises(toroid.CompileError, match="forward-mode differentiation"):
                    function(dual)
