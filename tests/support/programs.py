"""Seeded random tensor programs. They work on small whole numbers, so every result is exact."""

import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import toroid
from support import MACHINES, copied
from toroid.passes.choices import GpuTile, MatmulBlocking

SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 33, 48, 70, 130]
DTYPES = [torch.float32] * 4 + [torch.float64, torch.int64, torch.int32]
LARGEST_TENSOR = 40_000
LARGEST_SORT = 500
LARGEST_VALUE = 200

# {a} is a tensor, {b} one that may fit it, {d} and {e} dimensions of {a}, and {n} a small number.
STEPS = """
{a} + {b}
{a} - {b}
{a} * {b}
torch.maximum({a}, {b})
torch.where({a} > {b}, {a}, {b} * 2)
{a} % ({n} + 2)
{a} // ({n} + 1)
({a} > 0).to({a}.dtype)
{a}.relu()
{a}.to(torch.float32)
{a}.to(torch.int64)
{a}.to(torch.bfloat16).float()
{a}.to(torch.int8).to({a}.dtype)
{a} + torch.arange({a}.shape[-1])
{a}.transpose({d}, {e})
{a}.transpose({d}, {e}).contiguous()
{a}.flatten()
{a}.flatten({d})
{a}.reshape({a}.shape[{d}], -1)
{a}.reshape(-1, {a}.shape[{d}])
{a}.unflatten({d}, (2, -1))
{a}.unflatten({d}, (-1, 4))
{a}.unsqueeze({d})
{a}.unsqueeze({d}) * {a}.unsqueeze({e})
{a}.flip({d})
{a}.roll({n}, {d})
{a}.narrow({d}, 1, {a}.shape[{d}] - 1)
{a}[..., {n} % 2 :: {n} + 1]
{a}.select({d}, -1)
{a}.chunk(2, {d})[-1]
{a}.repeat_interleave(2, {d})
{a}.unfold({d}, 3, {n})
torch.cat([{a}, {b}], {d})
torch.cat([{a}, -{a}, {a} * 2], {d})
torch.stack([{a}, {b}], {d})
F.pad({a}, ({n}, 1), value=3)
F.pad({a}, (1, {n}, {n}, -1))
{a}.tril({n} - 2)
{a}.sum({d})
{a}.sum(({d}, {e}), keepdim=True)
{a}.sum()
{a}.amax({d})
{a}.argmax({d})
{a}.min({d}).indices
{a} - {a}.amax({d}, keepdim=True)
({a} % 3) * ({a} % 3).sum({d}, keepdim=True)
({a} == {b}).any({d}).long()
{a}.cumsum({d})
{a} @ {b}
{a} @ {b}.mT
{a}.mT @ {b}
({a} @ {a}.mT % 3) @ {a}
(({a} @ {b}.mT).tril() - ({a} @ {b}.mT).amax(-1, keepdim=True)) % 3 @ {b}
F.conv1d({a}.float(), {b}.float().flatten()[:1].expand(9, {a}.shape[-2], {n}).tril(), stride={n}, padding=1).relu()
F.conv2d({a}.float(), {a}.float().flatten(0, -3)[-{a}.shape[-3] :, :3, :2].repeat(8, 1, 1, 1), padding={n} - 1)
F.conv_transpose1d({a}.float(), {a}.float().flatten(0, -2)[: {a}.shape[-2], None, :3], stride={n}, padding={n} // 2)
F.pad({a} @ {a}.mT, (1, {n}, 0, 1)).cumsum({d})
{a}.gather({d}, {a}.long() % {a}.shape[{d}])
{a}[{b}.long() % {a}.shape[0] - {a}.shape[0]]
{a}.index_select({d}, {b}.flatten()[:9].long() % {a}.shape[{d}])
{a}.sort(dim={d}, stable=True).values
{a}.sort(dim={d}, stable=True, descending=True).indices
torch.bucketize({a}, {b}.flatten().sort().values.to({a}.dtype), right={n} > 1)
{a}.scatter_add({d}, {a}.long() % {a}.shape[{d}], {a} % 2)
{a}.scatter_reduce({d}, {a}.long() % {a}.shape[{d}], -{a}, "amax", include_self={n} > 1)
{a}.index_put(({b}.flatten()[:9].long() % {a}.shape[0],), {a}[0], accumulate=True)
{a}.index_fill({d}, {b}.flatten()[:3].long() % {a}.shape[{d}], {n})
F.max_pool2d({a}, 3, {n}, 1)
F.avg_pool2d({a}.float(), 2, 1, divisor_override=1)
{a}[..., 1:] * {a}[..., :-1] % 5
{a}[1:] + {a}[:-1]
F.pad({a}, (1, 1, 1, 1))[..., 2:, 1:-1] - {a}
{a}.sum(0) + ({a} - {a}.amax(-1, keepdim=True)).amin(0)
torch.cat([{a} @ {a}.mT, {a}, {a}.cumsum({d})], -1)
torch.cat([{a}.amax({d}, keepdim=True), {a}, {a}.sum({d}, keepdim=True)], {d})
{a}.index_select({d}, (torch.arange({a}.shape[{d}]) * {n} + 1) % {a}.shape[{d}])
{a}[torch.arange(2 * {a}.shape[0]) // 2 - {n} % 2 * {a}.shape[0]]
{a}[..., (torch.arange({a}.shape[-1]) - {n}).abs().clamp(max={a}.shape[-1] - 1)]
{a}[..., ((torch.arange(2 * {a}.shape[-1]) + 0.5) / 2 - 0.5).clamp(min=0).long()]
{a}[..., {b}.flatten()[:5].long().clamp(0, {a}.shape[-1] - 1)]
torch.where((torch.arange({a}.shape[-1]) >= {n}) & (torch.arange({a}.shape[-1]) % 3 == 1), {a}, -{a})
{a}.add_({b})
{a}[..., :1].mul_(2)
{a}.copy_({a}.flip({d}))
""".strip().splitlines()


class ErraticChoices(toroid.Choices):
    """Any choice must give the same result. These reach, on small tensors, what defaults keep for large ones."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        super().__init__(toroid.Target.named(self.random.choice(MACHINES)), toroid.Gpu.named("sm_90"))

    def should_inline(self, candidate):
        return candidate.cost * candidate.evaluations < 2000 and self.random.random() < 0.5

    def can_fuse(self, candidate):
        return self.random.random() < 0.8

    def can_fuse_horizontally(self, candidate):
        return True

    def fusion_score(self, candidate):
        return self.random.random()

    def splits_axis(self, inner_extent, innermost):
        return self.random.random() < 0.8

    def strip_length(self, rows, row_bytes):
        return self.random.choice([2, 3, 4])

    def computes_per_strip(self, tensor_bytes, evaluations):
        return evaluations < 20

    def prefetches(self, buffer_bytes):
        return True

    def fewest_in_launch(self):
        return 2

    def split_factor(self, shape, on_gpu):
        return self.random.choice([1, 1, 1, 3, 4])

    def work_per_thread(self):
        return 1

    def work_per_program(self):
        return self.random.choice([1, 50, 10_000])

    def vector_widths(self, element_bytes, cost):
        return [self.random.choice([2, 4, 8, 32])]

    def packs_ahead(self, repeats, scrambled):
        return self.random.random() < 0.3

    def product_strip(self, first, second):
        return self.random.choice([0, 2, 3, 8])

    def product_rows(self, first, second):
        return self.random.choice([0, 16, 16])

    def recomputes_product(self, shape, on_gpu):
        return self.random.random() < 0.7

    def merges_products(self, shapes, frozen, on_gpu):
        return self.random.random() < 0.7

    def matmul_blocking(self, shape):
        lanes, choose = self.target.vector_bytes // shape.element_bytes, self.random.choice
        sizes = (choose([1, 3, 6]), lanes * choose([1, 2]), choose([1, 2, 5]), choose([1, 2]), lanes * choose([1, 3]))
        return choose([MatmulBlocking(*sizes)] * 3 + [None])

    def reduction_form(self, shape):
        """The same shape must get the same answer, since it is asked for more than once."""
        return random.Random(repr((self.seed, shape))).choice(["persistent", "looped", "split", "cooperative"])

    def reduction_pieces(self, shape):
        return random.Random(repr((self.seed, shape))).choice([2, 4])

    def pointwise_tiles(self, extents, element_bytes, cost):
        return [self._gpu_tile(extents)]

    def reduction_tiles(self, shape, form, element_bytes):
        rows, length = self._gpu_tile([shape.outputs, shape.length]).shape
        return [GpuTile((rows, min(1 << (shape.length - 1).bit_length(), 256) if form == "persistent" else length), 4)]

    def matmul_tiles(self, shape):
        return self.random.choice([[GpuTile(tuple(self.random.choices([16, 32], k=3)), 4)]] * 3 + [[]])

    def uses_descriptor(self, feeds_dot):
        return self.random.random() < 0.7

    def _gpu_tile(self, extents):
        """Triton's interpreter is slow for each tile, so each extent is cut into a few at most."""
        widest = {1: 4096, 2: 64, 3: 16}[len(extents)]
        sizes = [min(max((1 << (n - 1).bit_length()) >> self.random.randint(0, 2), 1), widest) for n in extents]
        return GpuTile(tuple(sizes), self.random.choice([1, 4]))


@dataclass
class Program:
    source: str
    args: list

    @property
    def function(self):
        scope = {"torch": torch, "F": F}
        exec(self.source, scope)
        return scope["program"]


def _input(rng, sizes):
    shape = [rng.choice(sizes) for _ in range(rng.randint(1, 4))]
    while torch.Size(shape).numel() > LARGEST_TENSOR:
        shape.pop()
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else list(range(len(shape)))
    step = rng.choice([1, 1, 1, 2])
    values = torch.randint(-4, 5, [*shape[:-1], shape[-1] * step]).to(rng.choice(DTYPES))
    return values[..., ::step].permute(order)


def _try(expression, values):
    """The step's value on copies of the tensors, if eager accepts it and it stays small."""
    try:
        fake = {name: value.to("meta") for name, value in values.items()}
        if eval(expression, {"torch": torch, "F": F}, fake).numel() > LARGEST_TENSOR:
            return None
        return eval(expression, {"torch": torch, "F": F}, copied(values))
    except (RuntimeError, IndexError, ValueError, NotImplementedError, ZeroDivisionError):
        return None


def random_program(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    sizes = rng.sample(SIZES, 3)
    values = {f"x{at}": _input(rng, sizes) for at in range(rng.randint(1, 3))}
    args, lines, length = copied(list(values.values())), [], rng.randint(2, 12)
    header = f"def program({', '.join(values)}):"
    while len(lines) < length:
        names = list(values)
        a, b = rng.choice(names[-2:] if rng.random() < 0.7 else names), rng.choice(names)
        d, e = (rng.randrange(max(values[a].dim(), 1)) for _ in range(2))
        step = rng.choice(STEPS)
        expression = step.format(a=a, b=b, d=d, e=e, n=rng.randint(1, 3))
        result = _try(expression, values)
        if (
            result is None
            or result.numel() == 0
            or ("sort" in step and max(values[a].numel(), values[b].numel()) > LARGEST_SORT)
        ):
            continue
        large = result.abs().max() > LARGEST_VALUE
        if "_(" in step:
            shared = values[a].untyped_storage().data_ptr() == values[b].untyped_storage().data_ptr()
            if large or (shared and "{b}" in step) or any("unfold" in line for line in lines):
                continue  # eager leaves writes to overlapping memory undefined
        elif large:
            expression = f"({expression}) % 7"
        name = f"t{len(lines)}"
        values[name] = eval(expression, {"torch": torch, "F": F}, values)
        lines.append(f"    {name} = {expression}")
    outputs = {f"t{length - 1}", *rng.sample(list(values), rng.randint(0, 2))}
    return Program("\n".join([header, *lines, f"    return {', '.join(sorted(outputs))}"]), args)
