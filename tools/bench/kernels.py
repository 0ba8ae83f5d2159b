"""The suite `kernels`. Each factory gives a function and its arguments."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, randn

from toroid.tools.bench.subjects import Example


def gated_gelu() -> Example:
    return lambda x, gate: F.gelu(gate) * x, randn(768, 2048), randn(768, 2048)


def layer_norm() -> Example:
    return lambda x, w, b: F.layer_norm(x, w.shape, w, b), randn(2048, 1024), randn(1024), randn(1024)


def layer_norm_bf16() -> Example:
    function, *args = layer_norm()
    return function, *(x.bfloat16() for x in args)


def causal_softmax() -> Example:
    def function(scores: Tensor) -> Tensor:
        positions = torch.arange(scores.shape[-1], device=scores.device)
        return scores.masked_fill(positions > positions[:, None], -math.inf).softmax(-1)

    return function, randn(12, 384, 384)


def log_sum_exp() -> Example:
    return lambda x: x.logsumexp(-1), randn(256, 16384)


def total() -> Example:
    return torch.sum, randn(2000, 2000)


def column_norms() -> Example:
    return lambda x: x.square().sum(0).sqrt(), randn(3000, 1200)


def interleaved_rotation() -> Example:
    def function(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        even, odd = x[..., ::2], x[..., 1::2]
        return torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)

    return function, randn(48, 512, 64), randn(512, 32), randn(512, 32)


def image_to_planes() -> Example:
    def function(image: Tensor) -> Tensor:
        return (image.permute(2, 0, 1) / 255 - 0.5).contiguous()

    return function, torch.randint(256, (1080, 1920, 3), dtype=torch.uint8)


def group_norm_pool() -> Example:
    return lambda x: F.avg_pool2d(F.silu(F.group_norm(x, 32)), 2), randn(4, 128, 64, 64)


def bag_of_words() -> Example:
    return lambda table, ids: table[ids].amax(1), randn(30000, 256), torch.randint(30000, (512, 24))


def attention() -> Example:
    return F.scaled_dot_product_attention, *(randn(2, 8, 512, 64) for _ in range(3))


def linear_relu() -> Example:
    return lambda x, w, b: F.linear(x, w, b).relu(), randn(512, 1024), randn(1024, 1024), randn(1024)


def gru_steps() -> Example:
    def function(xs: Tensor, h: Tensor, w: Tensor, u: Tensor) -> Tensor:
        for x in xs:
            (xr, xz, xn), (hr, hz, hn) = (x @ w).chunk(3, 1), (h @ u).chunk(3, 1)
            h = torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), h, (xz + hz).sigmoid())
        return h

    return function, randn(8, 1, 48), randn(1, 48), randn(48, 144) / 7, randn(48, 144) / 7


KERNELS = {
    factory.__name__: factory
    for factory in (
        gated_gelu,
        layer_norm,
        layer_norm_bf16,
        causal_softmax,
        log_sum_exp,
        total,
        column_norms,
        interleaved_rotation,
        image_to_planes,
        group_norm_pool,
        bag_of_words,
        attention,
        linear_relu,
        gru_steps,
    )
}
