"""Graphs on a GPU, graphs that mix devices, and CUDA graphs, as far as they can be tried without one.

Fake tensors stand in for a GPU's while tracing. The generated module is then run with every device renamed `cpu`.
"""

import re
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

import toroid
from support import assert_agrees, check, compiled, copied, program, whole_numbers
from toroid import torch_backend
from toroid.backends.triton.printing.module import PythonModule
from toroid.backends.triton.runtime.executable import load
from toroid.backends.triton.runtime.interpreter import interpreting
from toroid.backends.triton.runtime.offline import compile_offline
from toroid.frontends.pytorch.gpu_attention import claim_attention
from toroid.frontends.pytorch.importer import import_graph
from toroid.options import Options

aten = torch.ops.aten


def imported(function, *devices_and_shapes, **options):
    with FakeTensorMode():
        args = [torch.empty(shape, device=device) for device, shape in devices_and_shapes]
        return import_graph(make_fx(function)(*args), policy=Options.of(options).policy()).module


def on_the_cpu(source):
    module = load(source.replace("cuda:0", "cpu").replace(", pin_memory=True", ""), interpreted=True)
    return interpreting()(module.call)


@pytest.mark.usefixtures("interpreted_triton")
def test_cuda_tensors_choose_triton():
    module = imported(lambda x: x.softmax(-1), ("cuda", (4, 8)))
    assert 'toroid.device = "cuda:0"' in str(module) and "@triton.jit" in toroid.compile(module).source
    with pytest.raises(toroid.CompileError, match='a program on cuda:0 needs target="triton"'):
        toroid.compile(module, target="cpu")
    with pytest.raises(ValueError, match="expected a tensor on the cuda:0, got one on cpu"):
        toroid.compile(module)(torch.ones(4, 8))


@pytest.mark.usefixtures("interpreted_triton")
def test_a_graph_that_mixes_devices():
    def f(x, offsets, scale):
        y = (x + aten._to_copy(offsets * 2, device=x.device, non_blocking=True)) * scale
        offsets_seen = aten._to_copy(y.sum(0), device=torch.device("cpu"), dtype=torch.float64, non_blocking=True)
        return y.exp(), offsets_seen + 1, aten.t(offsets)

    module = imported(f, ("cuda", (4, 8)), ("cpu", (8,)), ("cpu", ()))
    source = program(module, fallback="allow").source
    assert source.count("non_blocking=True") == 2 and source.count("pin_memory=True") == 1
    assert source.count("extern(torch.ops.aten") == 3
    assert_agrees(on_the_cpu(source), f, [torch.randn(4, 8), torch.randn(8), torch.tensor(0.5)])


@pytest.mark.usefixtures("interpreted_triton")
def test_transfers_are_not_fallbacks():
    module = imported(
        lambda x, scale: aten._to_copy(x * scale, device=torch.device("cpu")), ("cuda", (4,)), ("cpu", ())
    )
    assert program(module).source.count(".copy_(arg1") == 1


@pytest.mark.usefixtures("interpreted_triton")
def test_convolutions_and_plain_products_are_the_libraries_unless_fallback_is_refused():
    def f(x, w, m):
        return aten.convolution(x, w, None, [1], [1], [1], False, [0], 1).relu(), aten.mm(m, aten.t(m))

    shapes = [("cuda", shape) for shape in ((2, 4, 20), (16, 4, 3), (20, 18))]
    for fallback, libraries in (("allow", 2), ("error", 0)):
        source = program(imported(f, *shapes, fallback=fallback), fallback=fallback).source
        assert (source.count("extern(torch.ops.aten"), source.count("tl.dot(")) == (libraries, 2 - libraries)
        assert_agrees(on_the_cpu(source), f, [torch.randn(shape) for _, shape in shapes])


@pytest.mark.usefixtures("interpreted_triton")
def test_a_gpus_attention_is_an_extern_among_compiled_kernels():
    def f(q):
        half = aten._to_copy(q, dtype=torch.float16)
        return aten._scaled_dot_product_flash_attention(half, half, half)[0] * 2

    source = program(imported(f, ("cuda", (2, 4, 16, 32))), fallback="allow").source
    assert source.count("@triton.jit") == 2 and "_scaled_dot_product_flash_attention" in source


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_attention_is_captured_unless_it_draws_random_numbers(dropout):
    def f(q):
        return aten._scaled_dot_product_efficient_attention(q, q, q, None, False, dropout)[0] * 2

    source = program(imported(f, ("cuda", (2, 4, 16, 32))), fallback="allow", cuda_graphs=True).source
    assert ("= Replay(" in source) == (not dropout)


class FakeGraphs:
    """Like CUDA's, a graph runs nothing while it is recorded, and replays its work on the same addresses."""

    def __init__(self, module):
        self.recordings = self.replays = 0
        module.can_capture = lambda stream: True
        module.Replay.record = lambda replay, *arguments: self.record(replay.function, *arguments)

    def record(self, function, stream, sizes, tensors, siblings):
        def replay():
            self.replays += 1
            function(stream, *sizes, *tensors)

        self.recordings += 1
        return SimpleNamespace(replay=replay)


def layers(x, w, steps):
    steps.add_(1)
    first = torch.linalg.qr((x @ w).relu() @ w).R
    return (first @ w).softmax(0) @ w, F.dropout(x @ w, 0.5)


class Libraries(toroid.Choices):
    def leaves_product_to_library(self, shape, has_epilogue, on_gpu):
        return True


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize("choices", [toroid.Choices, Libraries])
def test_replay_sees_new_inputs_keeps_old_outputs_and_draws_new_seeds(choices):
    w, steps = torch.randn(16, 16), torch.zeros(())
    traced = toroid.from_torch(layers, [w.clone(), w, steps])
    source = program(traced, cuda_graphs=True, fallback="allow", choices=choices()).source
    assert source.count("= Replay(") == 2
    module = load(source, interpreted=True)
    graphs, inputs = FakeGraphs(module), [torch.randn(16, 16) for _ in range(12)]
    with interpreting():
        outputs = [module.call(x, w, steps) for x in inputs]
    assert steps == 12 and graphs.replays >= 4 and graphs.recordings <= 4
    for x, (result, _) in zip(inputs, outputs, strict=True):
        torch.testing.assert_close(result, layers(x, w, steps.clone())[0], rtol=1e-3, atol=1e-3)
    assert len({tuple((dropped == 0).flatten().tolist()) for _, dropped in outputs}) == 12


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("keeps", [False, True])
def test_cuda_graphs_hold_library_calls_and_gradients(keeps):
    """Results that are kept are at new addresses each time."""

    def f(x, w):
        y = F.conv2d(x, w, padding=1).tanh()
        return F.scaled_dot_product_attention(y, y, y, is_causal=True).flatten(1) @ x.flatten(1).T

    candidate, kept = compiled(f, cuda_graphs=True, fallback="allow"), []
    w = (torch.randn(2, 2, 3, 3) / 4).requires_grad_()
    for _ in range(12):
        x = torch.randn(2, 2, 8, 8)
        kept.append([(y := each(x, w), *torch.autograd.grad(y.sum(), w)) for each in (candidate, f)])
        for found, expected in kept:
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)
        kept = kept if keeps else []


@pytest.mark.usefixtures("triton")
def test_gradients_of_fused_attention_with_dropout():
    """On a GPU, PyTorch saves the seeds on the host, though its tracer says otherwise."""

    def f(q, v):
        return F.scaled_dot_product_attention(q, q, v, dropout_p=0.5) * 2

    q, v = torch.randn(1, 2, 16, 16), torch.eye(16).repeat(1, 2, 1, 1).requires_grad_()
    weights = compiled(f, fallback="allow")(q, v)
    (gradient,) = torch.autograd.grad(weights, v, v.detach())
    torch.testing.assert_close(gradient, weights.mT, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("dynamic", [False, True])
def test_cuda_graphs_change_no_result(dynamic):
    def f(x, w, steps):
        return (x @ w).softmax(0) @ w + steps.add_(1)

    candidate, w = compiled(f, cuda_graphs=True, dynamic=dynamic), torch.randn(20, 20)
    for _ in range(12):
        assert_agrees(candidate, f, copied([torch.randn(9, 20), w, torch.randn(())]))


def on_a_fake_gpu(function, *args):
    """The program for tensors like these, its kernels for sm_90, and a function that interprets it."""
    with FakeTensorMode():
        graph = make_fx(function)(*(torch.empty(x.shape, dtype=x.dtype, device="cuda") for x in args))
        graph.graph.eliminate_dead_code()
        made = program(import_graph(graph, policy=Options.of({"fallback": "error"}).policy()).module)
    return compile_offline(PythonModule(made.module), toroid.Gpu.named("sm_90")), on_the_cpu(made.source)


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_attention_is_one_pass_on_tensor_cores(dtype):
    def f(q, k, v):
        return aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, is_causal=True)[0]

    q, k, v = (torch.randn(1, heads, 160, 64).to(dtype) for heads in (2, 1, 1))
    k[:, :, 100:] *= 3  # the maximum grows late
    (binary,), call = on_a_fake_gpu(f, q, k, v)
    assert "wgmma" in binary.assembly and "cp.async" in binary.assembly and binary.resources()[1] == 0
    exact = f(q.double(), k.double(), v.double())
    assert (call(q, k, v) - exact).abs().max() <= 2 * (f(q, k, v) - exact).abs().max()


@pytest.mark.usefixtures("interpreted_triton")
def test_the_gradients_of_narrow_attention():
    def f(gradient, q, k, v, output, sums):
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(gradient, q, k, v, output, sums, 0.0, True)

    gradient, *qkv = (torch.randn(1, 1, 80, 32).half() for _ in range(4))
    args = gradient, *qkv, *aten._scaled_dot_product_flash_attention_for_cpu(*qkv, is_causal=True)
    torch.testing.assert_close(on_a_fake_gpu(f, *args)[1](*args), f(*args), rtol=2e-3, atol=4e-3)


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_is_claimed_whichever_kernel_pytorch_would_choose(dynamic):
    def f(q, k, seen):
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, key=k, value=k, attn_mask=seen, scale=0.5, enable_gqa=True).view(
                -1
            )

    def backend(module, inputs):
        claim_attention(module)
        assert "own_attention" in module.code
        return torch_backend.backend(module, inputs, options={"target": "triton", "fallback": "error"})

    q, k = torch.randn(2, 5, 4, 8).transpose(1, 2).requires_grad_(), torch.randn(2, 2, 7, 8, requires_grad=True)
    seen = (torch.rand(5, 7) < 0.5) | torch.eye(5, 7, dtype=torch.bool)
    results = [each(q, k, seen) for each in (torch.compile(f, backend=backend, dynamic=dynamic, fullgraph=True), f)]
    torch.testing.assert_close(
        *([y, *torch.autograd.grad(y, [q, k], y.detach())] for y in results), rtol=1e-4, atol=1e-5
    )


def unpacked(x, pairs):
    return aten.mm(x, aten.t(aten.cat([pairs & 15, pairs >> 4], 1).to(x.dtype) - 8))


@pytest.mark.usefixtures("interpreted_triton")
@pytest.mark.parametrize(
    ("function", "left", "right", "instruction"),
    [
        (lambda a, b: aten._int_mm(a, aten.t(b)), (torch.int8, 128), (torch.int8, 128, 72), "s8.s8"),
        (
            lambda a, b: aten.mm(a.float(), aten.t(b.float())),
            (torch.float8_e4m3fn, 5),
            (torch.float8_e5m2, 5, 72),
            "f16",
        ),
        (unpacked, (torch.float16, 3), (torch.uint8, 256, 36), "f16"),
    ],
)
def test_narrow_products_are_one_kernel_on_tensor_cores(function, left, right, instruction):
    a, b = whole_numbers(40, 72, dtype=left[0], below=left[1]), whole_numbers(24, right[2], below=right[1])
    b = (b.abs() if right[0] is torch.uint8 else b).to(right[0])
    (binary,), call = on_a_fake_gpu(function, a, b)
    assert re.search(rf"mma.*{instruction}", binary.assembly) and torch.equal(call(a, b), function(a, b))


@pytest.mark.usefixtures("triton")
def test_grouped_tiles_and_split_scans():
    class Eager(toroid.Choices):
        def grouped_rows(self, shape, tile):
            return 2 * tile.shape[0]

        def scan_piece(self, shape):
            return 16

    def f(a, b):
        return a @ b, a.cumsum(0), b.cummax(1)[0], (a.sign() + (a == 0)).cumprod(1)

    check(f, whole_numbers(128, 40), whole_numbers(40, 70), exact=True, choices=Eager())
