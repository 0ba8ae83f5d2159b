"""Helpers that the tests share."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only
from xdsl.passes import ModulePass

import toroid
from toroid.dialects.io.text import parse, to_text
from toroid.passes.pipeline import CPU

MACHINES = ["avx2", "avx512", "neon"]
GPUS = ["sm_80", "sm_90", "gfx942"]

DEFAULTS = {"fallback": "error"}
"""The options of `compiled` and `program`. Fixtures set the target here."""


@dataclass(frozen=True)
class RoundTrip(ModulePass):
    """Fails unless the module verifies and its text reads back as the same text."""

    name = "round-trip"

    def apply(self, ctx, op):
        assert _read_back(text := to_text(op)) == text


@lru_cache(maxsize=8)  # most passes change nothing
def _read_back(text):
    return to_text(parse(text))


def checked_pipeline(passes=CPU):
    return [each for step in passes for each in (RoundTrip(), step)] + [RoundTrip()]


def tiled_for(machine):
    """Another machine's tile shapes. The code still runs here."""
    return toroid.Choices(toroid.Target.named(machine), toroid.Gpu.named(GPUS[MACHINES.index(machine)]))


def copied(tree):
    """With the same strides, gaps included."""

    def copy(tensor):
        if 0 in tensor.stride():
            return tensor
        result = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
        return result.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, tree)


def compiled(function, *, dynamic=False, **options):
    torch._dynamo.reset()
    options = {**DEFAULTS, **options}
    return torch.compile(function, backend="toroid", fullgraph=True, dynamic=dynamic, options=options)


def program(source, **options):
    return toroid.compile(source, **{**DEFAULTS, **options})


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _strides(tensors):
    return [[s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1] for t in tensors if t.numel()]


def _sharing(tensors):
    storages = [t.untyped_storage().data_ptr() for t in tensors if t.numel()]
    return [storages.index(storage) for storage in storages]


def _traced_results(function, args):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        return function(*tree_map_only(torch.Tensor, mode.from_tensor, args))


def assert_agrees(candidate, function, args, *, exact=False):
    """Values, dtypes, strides, shared memory and the arguments afterwards are all as in eager.

    Strides come from PyTorch's tracer, so where that itself departs from eager they must be the tracer's.
    """
    ours, theirs = copied(args), copied(args)
    found, expected = tree_leaves(candidate(*ours)), tree_leaves(function(*theirs))
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    torch.testing.assert_close(found, expected, equal_nan=True, **tolerance)
    torch.testing.assert_close(_tensors(ours), _tensors(theirs), equal_nan=True, **tolerance)
    if _strides(_tensors(found)) != _strides(_tensors(expected)):
        assert _strides(_tensors(found)) == _strides(_tensors(_traced_results(function, copied(args))))
    assert _sharing(_tensors((ours, found))) == _sharing(_tensors((theirs, expected)))


def check(function, *args, exact=False, dynamic=False, **options):
    assert_agrees(compiled(function, dynamic=dynamic, **options), function, args, exact=exact)


def whole_numbers(*shape, dtype=torch.float32, below=5):
    """Arithmetic on these is exact, so any order of summation gives the same bits."""
    return torch.randint(1 - below, below, shape).to(dtype)


def assert_gradients_agree(function, args, **options):
    results = []
    for candidate in (compiled(function, **options), function):
        outputs = tree_leaves(candidate(*args))
        weights = [torch.arange(x.numel()).view(x.shape).to(x.dtype) % 3 - 1 for x in outputs]
        results.append((outputs, torch.autograd.grad(outputs, [x for x in args if x.requires_grad], weights)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
