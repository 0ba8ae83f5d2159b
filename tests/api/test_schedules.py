"""The user's side of schedules: printing them, feeding them back, the option and the builder."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import toroid
from support import compiled
from toroid.extend import Schedule
from toroid.tools import opt, run

ROOT = Path(__file__).parents[2]
PRODUCT = """
func.func @main(%a: !graph.tensor<f32[50, 40]>, %b: !graph.tensor<f32[40, 70]>) -> !graph.tensor<f32[50, 70]> {
  %y = graph.matmul %a, %b : f32[50, 70]
  func.return %y : !graph.tensor<f32[50, 70]>
}"""
A, B = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in [(50, 40), (40, 70)])


@pytest.fixture
def printed(capsys):
    def output(*words):
        assert opt.main(list(map(str, words))) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return output


@pytest.fixture
def product(tmp_path):
    (path := tmp_path / "product.mlir").write_text(PRODUCT)
    return path


@pytest.mark.parametrize(("pipeline", "code"), [("cpu", "llvm"), ("triton", "triton")])
@pytest.mark.parametrize("name", ["attention_symbolic", "causal_softmax_symbolic", "column_norms", "group_norm_pool"])
def test_the_printed_schedule_gives_the_same_code(name, pipeline, code, printed, tmp_path):
    command = ROOT / "benchmarks" / "corpus" / f"{name}.mlir", "--machine", "avx512", "-p", pipeline
    (path := tmp_path / "schedule.mlir").write_text(printed(*command, "-t", "schedule"))
    assert "schedule.nest" in path.read_text()
    assert printed(*command, "--schedule", path, "-t", code) == printed(*command, "-t", code)


def test_an_edited_tile_gives_other_code_and_the_same_values(product, printed, tmp_path):
    chosen = printed(product, "-p", "cpu", "-t", "schedule")
    edited = re.sub(r"rows by (\d+)", lambda found: f"rows by {int(found[1]) + 1}", chosen)
    (path := tmp_path / "edited.mlir").write_bytes(("\ufeff// é\n" + edited).replace("\n", "\r\n").encode())
    assert printed(product, "-p", "cpu", "--schedule", path, "-t", "schedule") == edited != chosen
    assert printed(product, "-p", "cpu", "--schedule", path) != printed(product, "-p", "cpu")
    np.testing.assert_array_equal(toroid.compile(product, schedule=path)(A, B), A @ B)


def test_a_partial_schedule_is_completed_and_kept(product, printed, tmp_path):
    (path := tmp_path / "partial.mlir").write_text('schedule.nest "y" {\n  schedule.vectorize i lanes 4\n}')
    steps = re.findall(r"  schedule\.(.*)", printed(product, "-p", "cpu", "--schedule", path, "-t", "schedule"))
    assert steps[0] == "vectorize i lanes 4" and steps[-1] == "close"


def test_the_cache_tells_schedules_apart(tmp_path):
    path, texts = tmp_path / "schedule.mlir", set()
    for lanes in (4, 8):
        path.write_text(f'schedule.nest "y" {{ schedule.vectorize j lanes {lanes} }}')
        texts.add(str(toroid.compile(PRODUCT, schedule=path).module))
    assert len(texts) == 2


def test_toroid_run_takes_the_schedule(product, tmp_path, capsys):
    (path := tmp_path / "racy.mlir").write_text('schedule.nest "y" {\n  schedule.parallel [k]\n}')
    assert run.main([str(product), "--schedule", str(path)]) == 1
    assert "racy.mlir:2:3: error: schedule.parallel: k is reduced" in capsys.readouterr().err


def test_one_block_serves_equal_layers(each_target):
    def layers(x, w, u):
        return ((x @ w).tanh() @ u).tanh()

    schedule, args = Schedule(), [torch.randn(20, 20) for _ in range(3)]
    schedule.nest("matmul_tanh_20x20_20", "fuse-products")
    schedule["matmul_tanh_20x20_20"].vectorize("j", 2)
    schedule["matmul_tanh_20x20_20"].close()
    torch.testing.assert_close(compiled(layers, schedule=schedule)(*args), layers(*args))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda s: s["z"].close(), 'there is no nest "z"; the nests are y'),
        (lambda s: s["y"].unroll("row"), "there is no axis row; the axes are i, j, k"),
        (lambda s: s["y"].split("i", 0), "'by' must be from 1 to"),
        (lambda s: s["y"].split("i", 2.5), "expected a whole number, found 2.5"),
        (lambda s: s["y"].split("i", 2, outer="a b"), "expected a name, found 'a b'"),
        (lambda s: s["y"].vectorize("j", 8192), "a tile would have 8192 lanes, and the most is 4096"),
        (lambda s: s["y"].launch(4), "it is for a GPU"),
        (lambda s: s.nest("y", "pack-operands").unroll("i"), "only the tiler takes this step"),
        (lambda s: s.nest("y", "fuse").close(), 'no pass named "fuse" has taken steps'),
    ],
)
def test_an_error_points_to_the_line_that_wrote_the_step(write, message):
    with pytest.raises(toroid.CompileError, match=rf"test_schedules.py:\d+:.*{re.escape(message)}"):
        write(schedule := Schedule())
        toroid.compile(PRODUCT, schedule=schedule)


def test_an_optional_block_may_name_no_nest():
    (schedule := Schedule()).nest("z", optional=True).close()
    np.testing.assert_array_equal(toroid.compile(PRODUCT, schedule=schedule)(A, B), A @ B)
