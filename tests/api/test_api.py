"""`toroid.compile`, `toroid.from_torch` and calling a program."""

import ml_dtypes
import numpy as np
import pytest
import torch

import toroid
from support import assert_agrees
from toroid.dialects.io.text import parse, to_text
from toroid.passes.pipeline import CPU

TARGETS = ["cpu", "interp"]

AXPY = """
func.func @main(%x: !graph.tensor<f32[n, 3]>, %y: !graph.tensor<f32[n, 3]>) -> !graph.tensor<f32[n, 3]> {
  %sum = elem.add %x, %y
  func.return %sum : !graph.tensor<f32[n, 3]>
}
"""

REVERSE_IN_PLACE = """
func.func @main(%x: !graph.tensor<i64[n]>, %y: !graph.tensor<i64[n]>)
    -> (!graph.tensor<i64[n]> {toroid.overwrites = 0}) {
  %r = graph.slice %y start [n - 1] step [-1] : i64[n]
  func.return %r : !graph.tensor<i64[n]>
}
"""


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize("target", TARGETS)
def test_the_same_kind_comes_back(target):
    program = toroid.compile(AXPY, target=target)
    assert isinstance(program(ones(2, 3), ones(2, 3)), np.ndarray)
    assert torch.equal(program(torch.ones(4, 3), torch.ones(4, 3)), torch.full((4, 3), 2.0))
    assert program(ones(0, 3), ones(0, 3)).shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([ones(2, 3)], TypeError, r"expected 2 arguments, got 1; argument 1 \(%y\) is missing"),
        ([ones(2, 3)] * 3, TypeError, "expected 2 arguments, got 3"),
        ([ones(2, 3), ones(2, 3, dtype=np.float64)], TypeError, r"argument 1 \(%y\): expected the dtype f32, got f64"),
        ([ones(2, 3, dtype=np.complex64), ones(2, 3)], TypeError, r"argument 0 \(%x\).*complex64"),
        (
            [ones(2, 3), ones(5, 3)],
            ValueError,
            r"argument 1 \(%y\): expected the shape \[n, 3\] where n = 2, got \[5, 3\]",
        ),
        ([ones(6), ones(2, 3)], ValueError, r"argument 0 \(%x\): expected the shape \[n, 3\], got \[6\]"),
        ([torch.ones(2, 3), torch.ones(2, 3, device="meta")], ValueError, r"argument 1 \(%y\).*cpu.*meta"),
        ([torch.ones(2, 3), torch.ones(2, 3).to_sparse()], TypeError, r"argument 1 \(%y\).*sparse"),
        ([ones(2, 3), torch.ones(2, 3)], TypeError, r"argument 1 \(%y\): expected a NumPy array, got Tensor"),
        ([ones(2, 3), [[1.0] * 3] * 2], TypeError, r"argument 1 \(%y\).*got list"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        toroid.compile(AXPY)(*arguments)


@pytest.mark.parametrize("target", TARGETS)
def test_any_layout_of_an_argument_works(target):
    program, x = toroid.compile(AXPY, target=target), np.arange(12, dtype=np.float32).reshape(4, 3)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(4, 3)
    for odd in (np.asfortranarray(x), x.astype(">f4"), x[::-1].copy()[::-1], unaligned):
        np.testing.assert_array_equal(program(odd, np.broadcast_to(np.float32(1), (4, 3))), x + 1)
    assert program(torch._neg_view(torch.ones(1, 3)), torch.zeros(1, 3)).tolist() == [[-1, -1, -1]]


@pytest.mark.parametrize("target", TARGETS)
def test_an_overwritten_argument(target):
    program, x = toroid.compile(REVERSE_IN_PLACE, target=target), np.arange(100)
    assert program(x, x) == ()
    np.testing.assert_array_equal(x, np.arange(100)[::-1])
    program(x[::2], np.arange(50))
    np.testing.assert_array_equal(x[::2], np.arange(50)[::-1])
    x.flags.writeable = False
    with pytest.raises(ValueError, match=r"argument 0 \(%x\).*read-only"):
        program(x, x)


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_that_do_not_fit_are_refused_at_the_call(target):
    text = """
    func.func @main(%x: !graph.tensor<f32[n]>, %k: !graph.size<k>) -> !graph.tensor<f32[k]> {
      %y = graph.slice %x start [2] step [1] : f32[k]
      func.return %y : !graph.tensor<f32[k]>
    }"""
    program = toroid.compile(text, target=target)
    assert program(np.arange(5, dtype=np.float32), 3).tolist() == [2, 3, 4]
    with pytest.raises(ValueError, match=r"<text>:3:7 needs .* k = 4, n = 5"):
        program(ones(5), 4)
    with pytest.raises(ValueError, match=r"argument 1 \(%k\)"):
        program(ones(5), -1)


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_that_would_be_negative_is_refused(target):
    text = """
    func.func @main(%x: !graph.tensor<f32[n]>) -> !graph.tensor<f32[]> {
      %y = graph.pad %x low [0] value 0.0 : f32[n - 5]
      %z = graph.reduce %y kind add dims [0] : f32[]
      func.return %z : !graph.tensor<f32[]>
    }"""
    with pytest.raises(ValueError, match="needs n >= 5, but the arguments give n = 2"):
        toroid.compile(text, target=target)(ones(2))


def test_from_torch_names_arguments_after_parameters():
    program = toroid.compile(toroid.from_torch(lambda scale, weight: weight * scale, (2, torch.ones(3))))
    with pytest.raises(TypeError, match=r"argument 0 \(%weight\)"):
        program(torch.ones(3).double())


def test_autograd_learns_of_an_overwritten_argument():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    program, loss = toroid.compile(toroid.from_torch(lambda x: x.add_(1), [x])), (weight * x).sum()
    program(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_bfloat16_arrays():
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(toroid.compile(AXPY.replace("f32", "bf16"))(x, x), x + x)


def test_a_file_with_a_bom_crlf_tabs_and_accents(tmp_path):
    path = tmp_path / "axpy.mlir"
    path.write_bytes(("\ufeff// café\n" + AXPY.rstrip()).replace("\n", "\r\n").replace("  ", "\t").encode())
    assert toroid.compile(path)(ones(1, 3), ones(1, 3)).tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("shape", ["[2, 10]", "[2,10]", "[ 2, 10 ]", "[02, 0xA]", "[2, 5 * 2]", "[2, // rows\n10]"])
def test_a_shape_reads_alike_however_it_is_spelled(shape):
    source = "func.func @main(%x: !graph.tensor<f32{}>) {{\n  func.return\n}}"
    assert "f32[2, 10]>" in to_text(parse(source.format(shape)))


def test_text_with_no_ops_says_so():
    with pytest.raises(toroid.CompileError, match=r"<text>:1:1: error: expected func\.func @main, found nothing"):
        toroid.compile("// nothing here\n")


def test_an_error_quotes_its_line():
    with pytest.raises(toroid.CompileError) as error:
        toroid.compile(AXPY.replace("%x, %y", "%x, %z"))
    assert str(error.value).splitlines() == [
        "<text>:3:23: error: %z is not defined here",
        "  %sum = elem.add %x, %z",
        "                      ^",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, "target must be"),
        ({"fallback": "maybe"}, "fallback must be"),
        ({"pipeline": "fold,nope"}, "unknown pass 'nope'"),
        ({"pipeline": "fold{"}, "can't read the pipeline"),
        ({"pipeline": "fold"}, "elem.add must be lowered"),
        ({"choices": toroid.Choices}, "an instance of toroid.Choices"),
        ({"speed": 11}, "unknown option 'speed'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError, toroid.CompileError), match=message):
        toroid.compile(AXPY, **options)


def little_model(x, w, ids, state):
    y = torch.cat([(x @ w).tanh(), w[ids].flip(1)]).softmax(-1)
    state.add_(y.sum(0))
    return y.cumsum(1), y.argmax(0), y.sort(1).values * torch.tensor([1.0, 2.0] * 10), state[2:], x.t()


def little_inputs():
    return torch.randn(9, 12), torch.randn(12, 20), torch.tensor([3, -1]), torch.randn(20)


@pytest.mark.parametrize("stop", range(len(CPU) + 1))
def test_text_from_any_stage_runs_and_finishes_compiling(stop):
    args = little_inputs()
    partial = toroid.compile(toroid.from_torch(little_model, args), target="interp", pipeline=CPU[:stop])
    partial.module.verify()  # xDSL's own verifier, which a user's tools may call
    for text in (str(partial.module), to_text(partial.module, locations=True)):
        assert_agrees(toroid.compile(text, target="interp"), little_model, args)
    assert_agrees(toroid.compile(text), little_model, args)


@pytest.mark.parametrize("left_out", [p for p in CPU if p.name not in ("graph-to-loop", "tile-cpu", "bufferize")])
def test_every_optimisation_is_optional(left_out):
    args, passes = little_inputs(), [p for p in CPU if p is not left_out]
    assert_agrees(toroid.compile(toroid.from_torch(little_model, args), pipeline=passes), little_model, args)


def test_compiling_leaves_the_module_alone():
    module = toroid.from_torch(little_model, little_inputs())
    before = str(module)
    toroid.compile(module)
    assert str(module) == before


def test_extern_calls_work_on_numpy_arrays():
    program = toroid.compile(toroid.from_torch(lambda x: (x + 1).sort().values * 2, [torch.ones(3)]))
    assert program(np.array([3, 1, 2], np.float32)).tolist() == [4, 6, 8]


def test_from_torch_fixes_parameters_and_numbers():
    model, x = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.LayerNorm(7)), torch.randn(3, 5)
    program = toroid.compile(str(toroid.from_torch(lambda x, scale: model(x) * scale, (x, 2.5))), fallback="error")
    torch.testing.assert_close(program(x), model(x).detach() * 2.5)


def test_from_torch_keeps_one_tensor_passed_twice_as_two_arguments():
    x = torch.ones(3)
    assert toroid.compile(toroid.from_torch(torch.sub, (x, x)))(x * 5, x).tolist() == [4, 4, 4]


def test_from_torch_refuses_to_write_to_a_captured_tensor():
    counter = torch.zeros(1)
    with pytest.raises(toroid.CompileError, match="not among the arguments"):
        toroid.from_torch(lambda x: x + counter.add_(1), [torch.ones(1)])
    assert counter.item() == 0


def test_from_torch_records_source_lines():
    text = to_text(toroid.from_torch(little_model, little_inputs()), locations=True)
    assert f'test_api.py":{little_model.__code__.co_firstlineno + 1}:' in text


def test_release_memory_and_then_call_again():
    args = little_inputs()
    program = toroid.compile(toroid.from_torch(little_model, args))
    assert_agrees(program, little_model, args)
    toroid.release_memory()
    assert_agrees(program, little_model, args)


def test_the_dump_folder_holds_every_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("TOROID_DUMP_DIR", str(tmp_path))
    toroid.compile(AXPY)
    monkeypatch.delenv("TOROID_DUMP_DIR")
    files = sorted(tmp_path.glob("*/*.mlir"))
    assert len(files) == len(CPU) + 2
    assert "schedule.vectorize" in files[-1].read_text()
    assert toroid.compile(files[6])(ones(1, 3), ones(1, 3)).tolist() == [[2, 2, 2]]


def test_an_exported_program_keeps_its_symbolic_sizes(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.BatchNorm1d(4), torch.nn.Softmax(0)).eval()
    exported = torch.export.export(model, (torch.randn(3, 6),), dynamic_shapes=[{0: torch.export.Dim("rows", max=20)}])
    torch.export.save(exported, tmp_path / "model.pt2")
    for source in (exported, tmp_path / "model.pt2"):
        program = toroid.compile(source, fallback="error")
        for x in (torch.randn(rows, 6) for rows in (1, 17)):
            torch.testing.assert_close(program(x), model(x))
        with pytest.raises(ValueError, match="< 21, but the arguments give"):
            program(torch.randn(21, 6))


def test_a_damaged_archive_is_named(tmp_path):
    (tmp_path / "model.pt2").write_text("not an archive")
    with pytest.raises(toroid.CompileError, match=r"model.pt2: not a .pt2 archive"):
        toroid.compile(tmp_path / "model.pt2")


def test_positions_past_32_bits():
    """Only the pages that are touched take memory."""
    x = torch.empty(2**31 + 64, dtype=torch.uint8)
    x[-64:] = x[:64] = torch.arange(64)

    def f(x, at):
        return x[-40:] + 1, x[at], x[5 :: 2**31].sum()

    at = torch.tensor([2**31 + 9, 3])
    for target in ("cpu", "triton"):
        torch.testing.assert_close(toroid.compile(toroid.from_torch(f, [x, at]), target=target)(x, at), f(x, at))
