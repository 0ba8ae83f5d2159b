"""Small programs with the structure that the steps work on, and a check of each under a random schedule.

python tests/support/scheduled.py FIRST_SEED COUNT [TARGET]
"""

import math
import random
import re
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves
from xdsl.passes import ModulePass

import toroid
from toroid.dialects.io.text import to_text
from toroid.frontends.pytorch.exported import from_exported
from toroid.frontends.pytorch.policy import Policy
from toroid.passes import pipeline
from toroid.passes.steps.apply_schedule import ApplySchedule
from toroid.tools.fuzz.schedules import RandomSchedule


def attend(scores, v, allowed=None):
    if allowed is not None:
        rows, columns = (torch.arange(size) for size in scores.shape[-2:])
        scores = scores.masked_fill(~allowed(rows[:, None], columns), -math.inf)
    return scores.softmax(-1) @ v


def blur(x):
    rows = x.exp()[:-2] + x.exp()[1:-1] * x.exp()[2:]
    return rows.cumsum(1)[:, 1:] - rows.cumsum(1)[:, :-1]


QKV = (2, 37, 8), (2, 41, 8), (2, 41, 5)
PROGRAMS = {
    "product": (lambda a, b, c: (a @ b + c).relu(), (19, 37), (37, 21), (21,)),
    "batched product": (lambda a, b: a.mT @ b.mT, (3, 17, 7), (3, 9, 17)),
    "masked product": (lambda a, b: (a @ b).tril(2), (23, 9), (9, 35)),
    "two products": (lambda a, b, c: (a @ b).tanh() @ c, (21, 7), (7, 33), (33, 6)),
    "attention": (lambda q, k, v: attend(q @ k.mT, v), *QKV),
    "causal": (lambda q, k, v: attend((q @ k.mT).tanh() * 9, v, lambda i, j: j <= i), *QKV),
    "sliding": (lambda q, k, v: attend(q @ k.mT, v, lambda i, j: (j <= i + 1) & (j >= i - 9)), *QKV),
    "fused attention": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), *[(1, 2, 35, 8)] * 3),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1).relu(), (2, 3, 6, 7), (10, 3, 3, 3)),
    "pooled convolution": (lambda x, w: F.max_pool2d(F.conv2d(x, w).relu(), 2), (2, 3, 8, 11), (9, 3, 3, 2)),
    "pooling": (lambda x: F.avg_pool2d(x.sin(), 3, 2, 1), (3, 9, 13)),
    "norm": (lambda x, w: F.layer_norm(x, [35], w), (11, 35), (35,)),
    "rows and columns": (lambda x: (x / x.exp().sum(1, keepdim=True), x.exp().sum(0)), (21, 18)),
    "log sum exp": (lambda x: x.logsumexp(1), (5, 70)),
    "several axes": (lambda x: (x.amax((0, 2)), x.sum((0, 2)), x.var((0, 2))), (5, 6, 19)),
    "argmax": (lambda x: x.argmax(0) + x.argmin(), (33, 9)),
    "stencil": (blur, (22, 19)),
    "transpose": (lambda a, b: a.permute(2, 0, 1) + b, (3, 10, 17), (17, 3, 10)),
    "concatenation": (lambda a, b: F.pad(torch.cat([a @ b, a.cumsum(1)], 1), (1, 2)), (9, 11), (11, 5)),
    "gather": (lambda x, w: x[w.argmax(1)] @ w, (7, 13), (13, 7)),
    "scatter": (lambda x, w: x.index_add(0, w.argmax(1), w), (7, 7), (13, 7)),
    "sort": (lambda x: x.sort(1).values.cumsum(0), (6, 21)),
}
EARLIER_PASSES = ["fuse-products", "fuse-columns", "fuse-stencils", "concat-in-place", "pad-in-place", "pack-operands"]
"""Left out at random, since the steps can do their work."""


@dataclass(frozen=True)
class Keep(ModulePass):
    name = "keep"
    texts: list[str]

    def apply(self, ctx, op):
        self.texts.append(to_text(op))


@cache
def _imported(name, is_symbolic):
    function, *shapes = PROGRAMS[name]
    generator = torch.Generator().manual_seed(0)
    args = [torch.randn(shape, generator=generator) for shape in shapes]
    if not is_symbolic:
        return to_text(toroid.from_torch(function, args)), args, function(*args)
    wrapped, sizes = torch.nn.Module(), tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in args)
    wrapped.forward = lambda *tensors: function(*tensors)
    exported = torch.export.export(wrapped, tuple(args), dynamic_shapes=(sizes,))
    return to_text(from_exported(exported, Policy())), args, function(*args)


def check_random_schedule(seed, target="cpu"):
    """Returns the steps that were taken."""
    draw, on_gpu = random.Random(seed), target == "triton"
    text, args, expected = _imported(list(PROGRAMS)[seed % len(PROGRAMS)], draw.random() < 0.25)
    passes = pipeline.resolve("triton" if on_gpu else "cpu")
    tiler = next(at for at, each in enumerate(passes) if each.name.startswith("tile-"))
    before = [each for each in passes[:tiler] if each.name not in EARLIER_PASSES or draw.random() < 0.7]
    before.append(RandomSchedule(seed, on_gpu))
    rest, seen = [ApplySchedule()] if target == "interp" else passes[tiler:], Keep([])
    try:
        program = toroid.compile(text, target=target, pipeline=[*before, seen, *rest], cache=False)
        torch.testing.assert_close(tree_leaves(program(*args)), tree_leaves(expected), rtol=1e-4, atol=1e-4)
    except Exception as error:
        error.add_note("".join(seen.texts))
        raise
    return re.findall(r"schedule\.\w+", seen.texts[0])


if __name__ == "__main__":
    first, count, steps = int(sys.argv[1]), int(sys.argv[2]), Counter()
    for seed in range(first, first + count):
        steps.update(check_random_schedule(seed, *sys.argv[3:]))
    print(count, "agree, with", dict(steps))
