"""Graphs on a GPU, graphs that mix devices, and CUDA graphs, as far as they can be tried without one.

Fake tensors stand in for a GPU's while tracing. The generated module is then run with every device renamed `cpu`.
"""

import contextlib
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from triton.runtime.interpreter import InterpretedFunction

import toroid
from support import assert_agrees, compiled, copied, program
from toroid.backends.triton.runtime.executable import load
from toroid.backends.triton.runtime.interpreter import interpreting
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


class FakeGraphs:
    """Like CUDA's, a graph runs nothing while it is recorded, and replays the same launches on the same addresses."""

    def __init__(self, module, monkeypatch):
        self.recordings = self.replays = 0
        self.recording = None
        module.can_capture = lambda device: True
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: 0)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", self.new_graph)
        monkeypatch.setattr(torch.cuda, "graph", self.record)
        for kernel in [each for each in vars(module).values() if isinstance(each, InterpretedFunction)]:
            kernel.run = lambda *args, kernel=kernel, **options: self.launch(kernel, args, options)

    def new_graph(self):
        launches = []

        def replay():
            self.replays += 1
            for launch in launches:
                self.launch(*launch)

        return SimpleNamespace(launches=launches, replay=replay)

    @contextlib.contextmanager
    def record(self, graph, capture_error_mode):
        self.recording, self.recordings = graph.launches, self.recordings + 1
        yield
        self.recording = None

    def launch(self, kernel, args, options):
        if self.recording is None:
            type(kernel).run(kernel, *args, **options)
        else:
            self.recording.append((kernel, args, options))


def layers(x, w, steps):
    steps.add_(1)
    first = torch.linalg.qr((x @ w).relu() @ w).R
    return (first @ w).softmax(0) @ w, F.dropout(x @ w, 0.5)


@pytest.mark.usefixtures("interpreted_triton")
def test_replay_sees_new_inputs_keeps_old_outputs_and_draws_new_seeds(monkeypatch):
    w, steps = torch.randn(16, 16), torch.zeros(())
    source = program(toroid.from_torch(layers, [w.clone(), w, steps]), cuda_graphs=True, fallback="allow").source
    assert source.count("= Replay(") == 2
    module = load(source, interpreted=True)
    graphs, inputs = FakeGraphs(module, monkeypatch), [torch.randn(16, 16) for _ in range(5)]
    with interpreting():
        outputs = [module.call(x, w, steps) for x in inputs]
    assert steps == 5 and graphs.replays == 8 and graphs.recordings <= 4
    for x, (result, _) in zip(inputs, outputs, strict=True):
        torch.testing.assert_close(result, layers(x, w, steps.clone())[0], rtol=1e-3, atol=1e-3)
    assert len({tuple((dropped == 0).flatten().tolist()) for _, dropped in outputs}) == 5


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("dynamic", [False, True])
def test_cuda_graphs_change_no_result(dynamic):
    def f(x, w, steps):
        return (x @ w).softmax(0) @ w + steps.add_(1)

    candidate, w = compiled(f, cuda_graphs=True, dynamic=dynamic), torch.randn(20, 20)
    for _ in range(4):
        assert_agrees(candidate, f, copied([torch.randn(9, 20), w, torch.randn(())]))
