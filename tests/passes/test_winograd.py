"""Frozen convolutions by Winograd's method."""

import math
import random

import pytest
import torch
from torch import nn

import toroid
from support import check, compiled, whole_numbers
from toroid.dialects.core.entry import Entry
from toroid.passes.context import PassContext
from toroid.passes.pipeline import resolve, run
from toroid.proof.prover import prove
from toroid.proof.verdict import Kind


class Always(toroid.Choices):
    def __init__(self):
        super().__init__()
        self.asked = []

    def takes_winograd(self, shape):
        self.asked.append(shape)
        return True


def with_whole_weights(layer):
    for parameter in layer.parameters():
        parameter.data = whole_numbers(*parameter.shape)
    return layer.requires_grad_(False)


@pytest.mark.parametrize("seed", range(10))
def test_it_is_exact_on_whole_numbers(seed):
    rng, choices = random.Random(seed), Always()
    inputs, outputs, padding = rng.choice([2, 3, 16, 21]), rng.choice([8, 19]), [rng.randrange(3) for _ in range(2)]
    layer = (nn.ConvTranspose2d if seed % 4 == 3 else nn.Conv2d)(inputs, outputs, 3, padding=padding)
    x = whole_numbers(rng.choice([1, 2, 3]), inputs, rng.choice([3, 4, 7, 20]), rng.choice([3, 6, 15, 18]))
    check(nn.Sequential(with_whole_weights(layer), nn.ReLU()), x, exact=True, freeze=True, choices=choices)
    assert choices.asked


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        *(({name: 2}, {"freeze": True}) for name in ("stride", "dilation", "groups")),
        ({"kernel_size": (1, 9)}, {"freeze": True}),
        ({"in_channels": 1}, {"freeze": True}),
        ({}, {}),
        ({}, {"freeze": True, "batch_invariant": True}),
    ],
)
def test_other_convolutions_stay_direct(settings, options):
    layer, choices = (
        with_whole_weights(nn.Conv2d(**{"in_channels": 16, "out_channels": 16, "kernel_size": 3, **settings})),
        Always(),
    )
    check(layer, whole_numbers(2, layer.in_channels, 10, 10), exact=True, choices=choices, **options)
    assert not choices.asked


def test_a_batch_may_be_symbolic():
    layer, choices = with_whole_weights(nn.Conv2d(4, 8, 3, padding=1)), Always()
    candidate = compiled(layer, dynamic=None, freeze=True, choices=choices)
    for batch in (2, 3, 5):
        x = whole_numbers(batch, 4, 17, 16)
        assert candidate(x).equal(layer(x))
    assert len(choices.asked) == 2


def test_a_nan_spoils_only_the_results_that_read_it():
    x = whole_numbers(1, 4, 9, 9)
    x[0, 1, 3, 4] = x[0, 2, 8, 0] = math.nan
    check(with_whole_weights(nn.Conv2d(4, 8, 3, padding=1)), x, exact=True, freeze=True, choices=Always())


def test_it_is_proved_equal_over_the_reals():
    before = toroid.from_torch(nn.Conv2d(2, 8, 3, padding=1).requires_grad_(False), [torch.ones(2, 2, 5, 4)])
    Entry(before).freeze()
    run(resolve("fold,winograd"), PassContext(choices := Always()), after := before.clone())
    assert choices.asked and prove(before, after).kind is Kind.EQUAL
