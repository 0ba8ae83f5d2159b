"""f32 matrix products as a share of this machine's multiply-add peak, beside PyTorch's and NumPy's.

    python benchmarks/matmul.py

The contestants and the peak take turns, and a share is the median over turns. Frozen weights are packed beforehand.
"""

import statistics
import time
from functools import partial

import torch

import toroid
from toroid.extend import Entry
from toroid.tools.limits import multiply_adds
from toroid.tuning.autotune import turn

SHAPES = [(1, 768, 768), (8, 768, 768), (128, 768, 768), (512, 1536, 384), (512,) * 3, (1024,) * 3, (2048,) * 3]
TURNS, TURN_SECONDS, SETTLE_SECONDS = 5, 0.04, 0.12


def settled_turn(call):
    time.sleep(SETTLE_SECONDS)  # the last contestant's threads are still spinning
    return turn(call, TURN_SECONDS)


def main():
    chains, flops = multiply_adds()
    print("| m x n x k | Toroid | Toroid, frozen | PyTorch | NumPy | Peak, GFLOP/s |\n|---|--:|--:|--:|--:|--:|")
    for m, n, k in SHAPES:
        a, b = torch.randn(m, k), torch.randn(k, n)
        plain = toroid.compile(module := toroid.from_torch(torch.mm, [a, b]))
        Entry(module).freeze([1])
        calls = [partial(f, a, b) for f in (plain, toroid.compile(module), torch.mm)] + [
            partial(a.numpy().dot, b.numpy())
        ]
        for call in calls[:2]:
            torch.testing.assert_close(call(), a @ b, rtol=1e-3, atol=1e-3)
        turns = [(flops / settled_turn(chains), list(map(settled_turn, calls))) for _ in range(TURNS)]
        shares = (
            statistics.median(2 * m * n * k / times[at] / peak for peak, times in turns) for at in range(len(calls))
        )
        cells = " | ".join(f"{share:.0%}" for share in shares)
        print(f"| {m} x {n} x {k} | {cells} | {statistics.median(peak for peak, _ in turns) / 1e9:.0f} |", flush=True)


if __name__ == "__main__":
    main()
