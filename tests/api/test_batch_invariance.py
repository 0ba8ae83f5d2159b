"""With `batch_invariant`, a row's bits depend on nothing but that row."""

import pytest
import torch
import torch.nn.functional as F

import toroid
from support import MACHINES, compiled, program, tiled_for
from toroid.extend import Schedule
from toroid.tools.fuzz.choices import ErraticChoices
from toroid.tools.fuzz.judge import imported
from toroid.tools.fuzz.programs import random_program


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = torch.nn.RMSNorm(320), torch.nn.Linear(320, 192)
        self.register_buffer("levels", torch.randint(256, (48, 2, 32), dtype=torch.uint8))
        self.register_buffer("scales", torch.rand(48, 2, 1))

    def forward(self, x, keys, seen):
        q = self.qkv(self.norm(x)).view(-1, 3, 1, 64)
        mixed = F.scaled_dot_product_attention(q, keys, keys.flip(2), seen, enable_gqa=True)[:, 0, 0]
        return F.linear(mixed, ((self.levels & 15) * self.scales).flatten(1)).log_softmax(-1)


@pytest.mark.parametrize("freeze", [False, True])
def test_a_row_is_the_same_in_any_batch(freeze):
    block, lengths = Block().requires_grad_(False), torch.randint(1, 512, (40, 1, 1, 1))
    args = torch.randn(40, 320), torch.randn(40, 1, 512, 64), torch.arange(512) < lengths
    whole = compiled(block, batch_invariant=True, freeze=freeze)(*args)
    torch.testing.assert_close(whole, block(*args), rtol=1e-4, atol=1e-4)
    for rows, dynamic in [(slice(7, 8), False), (slice(2, 5), False), (slice(11, 20), True)]:
        part = compiled(block, batch_invariant=True, freeze=freeze, dynamic=dynamic)(*(x[rows].clone() for x in args))
        assert torch.equal(part, whole[rows])


def test_a_convolution_is_the_same_in_any_batch():
    layers = [torch.nn.Conv2d(32, 16, 3), torch.nn.GroupNorm(2, 16), torch.nn.AvgPool2d(3), torch.nn.Conv2d(16, 1, 1)]
    net, x = torch.nn.Sequential(*layers).requires_grad_(False), torch.randn(5, 32, 14, 14)
    assert torch.equal(compiled(net, batch_invariant=True)(x[3:4]), compiled(net, batch_invariant=True)(x)[3:4])


def assert_no_choice_changes_a_bit(seed):
    drawn, results = random_program(seed), []
    for choices in (tiled_for(MACHINES[seed % 3]), ErraticChoices(seed, trims=True)):
        candidate = toroid.compile(imported(drawn), choices=choices, batch_invariant=True)
        results.append(candidate(*(x.detach() for x in drawn.arguments())))
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("seed", range(12))
def test_no_choice_changes_a_bit(seed):
    assert_no_choice_changes_a_bit(seed)


def test_what_would_break_it_is_refused():
    module, schedule = toroid.from_torch(lambda x: x.sum(1), [torch.ones(4, 100)]), Schedule()
    schedule["sum_4_100"].split("j", 10)
    with pytest.raises(toroid.CompileError, match="it would change the order of a sum"):
        program(module, schedule=schedule, batch_invariant=True)
    with pytest.raises(toroid.CompileError, match='batch_invariant needs target="cpu"'):
        program(module, target="triton", batch_invariant=True)
