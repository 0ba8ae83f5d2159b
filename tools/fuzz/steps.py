"""The lines that random programs are made of.

`{a}` is a tensor and `{b}` one that broadcasts to it, `{d}` and `{e}` are dimensions of `{a}`, `{n}` is 1 to 3, `{m}` a
size, `{c}` a number and `{t}` a dtype. `new(...)` becomes an argument of that shape and of `{a}`'s dtype, and
`positions(size, ...)` an argument of integers below the size. A line that eager refuses is drawn again.
"""

from __future__ import annotations

ELEMENTWISE = """
{a} + {b}
{a} - {b}
{a} * {b}
{a} / {b}
{a} * {b} + {a}
{a} * {c}
{a} + {c}
{c} - {a}
{a} / {c}
-{a}
{a}.abs()
{a}.relu()
{a}.square()
{a}.sign()
{a}.floor()
{a}.round()
{a}.reciprocal()
{a}.abs().sqrt()
({a} * {a} + 1e-05).rsqrt()
{a}.clamp(-{n}, {n})
{a}.copysign({b})
torch.maximum({a}, {b})
torch.minimum({a}, {b})
torch.where({a} > {b}, {a}, {b} * 2)
torch.where({a} <= {c}, {b}, {a})
{a}.masked_fill({b} < 0, -inf)
{a}.nan_to_num(1.0, 2.0, -3.0)
{a}.isnan()
({a} >= {b}).to({a}.dtype)
{a} % ({n} + 2)
{a} // ({n} + 1)
{a} ^ {b}
{a} & {b}
{a} >> {n}
{a}.exp()
{a}.log()
{a}.abs().log2()
{a}.abs().log1p()
{a}.expm1()
{a}.tanh()
{a}.sigmoid()
{a}.erf()
{a}.sin()
{a}.cos()
{a}.abs() ** 0.75
F.silu({a})
{a}.to({t})
{a}.float()
{a}.to({t}).to({a}.dtype)
{a}.bfloat16().float()
{a}.half().float()
{a} + torch.arange({a}.shape[-1])
"""

VIEWS = """
{a}.transpose({d}, {e})
{a}.transpose({d}, {e}).contiguous()
{a}.flatten()
{a}.flatten({d})
{a}.reshape({a}.shape[{d}], -1)
{a}.reshape(-1, {a}.shape[{d}])
{a}.mT.reshape({a}.shape)
{a}.unflatten({d}, (2, -1))
{a}.unflatten({d}, (-1, 4))
{a}.unsqueeze({d})
{a}.unsqueeze({d}).expand(*{a}.shape[:{d}], {n} + 1, *{a}.shape[{d}:])
{a}.unsqueeze(-1) * new({m})
{a}.flip({d})
{a}.roll({n}, {d})
{a}.narrow({d}, 1, {a}.shape[{d}] - 1)
{a}[..., {n} % 2 :: {n} + 1]
{a}.select({d}, -1)
{a}.chunk(2, {d})[-1]
{a}.diagonal({n} - 2, -2, -1)
{a}.repeat_interleave(2, {d})
torch.cat([{a}, {b}], {d})
torch.cat([{a}, -{a}, {a} * 2], {d})
torch.stack([{a}, {b}], {d})
F.pad({a}, ({n}, 1), value=3)
F.pad({a}, (1, {n}, {n}, -1))
F.pad({a}, ({n}, 1), mode="reflect")
{a}.tril({n} - 2)
"""

REDUCTIONS = """
{a}.sum({d})
{a}.sum(({d}, {e}), keepdim=True)
{a}.sum()
{a}.mean({d})
({a} * {b}).sum({d})
{a}.amax({d})
{a}.amin({d})
{a}.argmax({d})
{a}.min({d}).indices
{a}.detach()[..., :5].prod(-1)
{a} - {a}.amax({d}, keepdim=True)
{a} * {a}.sum({d}, keepdim=True)
{a} * ({a}.square().mean(-1, keepdim=True) + 1e-05).rsqrt()
({a} - {a}.mean({d}, keepdim=True)).square().mean({d})
{a}.softmax({d})
{a}.log_softmax({d})
({a} == {b}).any({d})
{a}.cumsum({d})
{a}.sum(0) + ({a} - {a}.amax(-1, keepdim=True)).amin(0)
torch.cat([{a}.amax({d}, keepdim=True), {a}, {a}.sum({d}, keepdim=True)], {d})
"""

CONTRACTIONS = """
{a} @ new({a}.shape[-1], {m})
{a} @ new({m}, {a}.shape[-1]).mT
new({m}, {a}.shape[-2]) @ {a}
{a} @ new({a}.shape[-1])
{a} @ {b}.mT
{a}.mT @ {b}
({a} @ new({a}.shape[-1], {m}) + new({m})).relu()
({a} @ new({a}.shape[-1], {m})) * ({a} @ new({a}.shape[-1], {m}))
({a} @ {a}.mT % 3) @ {a}
({a} @ {b}.mT * 0.125).softmax(-1) @ {b}
(({a} @ {b}.mT).tril() - ({a} @ {b}.mT).amax(-1, keepdim=True)) @ {b}
({a} @ {a}.mT).masked_fill(torch.arange({a}.shape[-2])[:, None] < torch.arange({a}.shape[-2]), -inf).softmax(-1) @ {a}
F.pad({a} @ {a}.mT, (1, {n}, 0, 1)).cumsum({d})
torch.cat([{a} @ {a}.mT, {a}, {a}.cumsum({d})], -1)
"""

WINDOWS = """
{a}.unfold({d}, 3, {n})
{a}.unfold({d}, {n} + 1, 1).sum(-1)
F.conv1d({a}, new(9, {a}.shape[-2], {n}), stride={n}, padding=1).relu()
F.conv1d({a}, new({a}.shape[-2], 1, 3), dilation={n}, padding=2, groups={a}.shape[-2])
F.conv2d({a}, new(8, {a}.shape[-3], 3, 2), padding={n} - 1)
F.conv2d({a}, new({a}.shape[-3], 1, 3, 3), stride={n}, padding=1, groups={a}.shape[-3])
F.conv_transpose1d({a}, new({a}.shape[-2], 2, 3), stride={n}, padding={n} // 2)
F.max_pool2d({a}, 3, {n}, 1)
F.avg_pool2d({a}, 2, {n}, ceil_mode=True)
F.adaptive_avg_pool2d({a}, ({n}, 3))
{a}[..., 1:] * {a}[..., :-1]
{a}[1:] + {a}[:-1]
F.pad({a}, (1, 1, 1, 1))[..., 2:, 1:-1] - {a}
"""

INDEXING = """
{a}.gather({d}, positions({a}.shape[{d}], *{a}.shape))
{a}.gather({d}, ({a} > 0).long() * ({a}.shape[{d}] - 1))
{a}[positions({a}.shape[0], {m}) - {a}.shape[0]]
{a}.index_select({d}, positions({a}.shape[{d}], {m}))
{a}.index_select({d}, (torch.arange({a}.shape[{d}]) * {n} + 1) % {a}.shape[{d}])
{a}.index_select({d}, (torch.arange({a}.shape[{d}]) * 1000003 + {n}) % {a}.shape[{d}])
{a}[torch.arange(2 * {a}.shape[0]) // 2 - {n} % 2 * {a}.shape[0]]
{a}[..., (torch.arange({a}.shape[-1]) - {n}).abs().clamp(max={a}.shape[-1] - 1)]
{a}[..., ((torch.arange(2 * {a}.shape[-1]) + 0.5) / 2 - 0.5).clamp(min=0).long()]
{a}[..., (positions(200, 5) - 9).clamp(0, {a}.shape[-1] - 1)]
torch.where((torch.arange({a}.shape[-1]) >= {n}) & (torch.arange({a}.shape[-1]) % 3 == 1), {a}, -{a})
{a}[:9].sort(dim={d}, stable=True).values
{a}[:9].sort(dim={d}, stable=True, descending=True).indices
torch.bucketize({a}.contiguous(), new({m}).nan_to_num().sort().values, right={n} > 1)
{a}.scatter_add({d}, positions({a}.shape[{d}], *{a}.shape), {a} * 2)
{a}.detach().scatter_reduce({d}, positions({a}.shape[{d}], *{a}.shape), -{a}.detach(), "amax", include_self={n} > 1)
{a}.index_put((positions({a}.shape[0], 9),), {a}[0], accumulate=True)
{a}.index_fill({d}, positions({a}.shape[{d}], 3), {n})
"""

MUTATIONS = """
{a}.add_({b})
{a}.mul_({c})
{a}.relu_()
{a}[..., :1].mul_(2)
{a}[..., ::2].neg_()
{a}.select({d}, -1).fill_({n})
{a}.copy_({a}.flip({d}))
{a}.copy_({a}.cumsum({d}))
{a}.sub_({a}.amax({d}, keepdim=True))
{a}.index_add_({d}, positions({a}.shape[{d}], 2), new(*{a}.shape[:{d}], 2, *{a}.shape[{d} + 1 :]))
"""

WEIGHTS = {ELEMENTWISE: 9, VIEWS: 6, REDUCTIONS: 4, CONTRACTIONS: 3, WINDOWS: 3, INDEXING: 2, MUTATIONS: 2}
"""How often a line is drawn from each group."""
