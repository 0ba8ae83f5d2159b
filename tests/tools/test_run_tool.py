"""`toroid-run`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from toroid.tools import run

SOFTMAX = str(Path(__file__).parents[2] / "examples" / "softmax.mlir")


def test_runs_on_its_own_threads_without_torch():
    script = (
        "import sys; sys.modules['torch'] = sys.modules['sympy'] = None\n"
        "from toroid.tools.run import main; sys.exit(main())"
    )
    done = subprocess.run([sys.executable, "-c", script, SOFTMAX, "--size", "n=2000"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "result0: f32[2000, 100], matches the interpreter" in done.stdout
    assert "time:" in done.stdout


def test_reads_and_saves_npy_files(tmp_path):
    x = np.random.default_rng(0).standard_normal((3, 100)).astype(np.float32)
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    assert run.main([SOFTMAX, str(tmp_path / "x.npy"), "--save", str(tmp_path)]) == 0
    np.testing.assert_allclose(
        np.load(tmp_path / "result0.npy"), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5
    )


def test_the_seed_fixes_the_inputs(tmp_path):
    for folder, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        assert run.main([SOFTMAX, "--size", "n=2", "--seed", seed, "--save", str(tmp_path / folder)]) == 0
    a, b, c = (np.load(tmp_path / folder / "result0.npy") for folder in "abc")
    assert (a == b).all() and (a != c).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wide.npy"], "argument 0 (%x): expected the dtype f32, got f64"),
        (["wide.npy", "wide.npy"], "expected 1 arguments, got 2"),
        (["text.npy"], "text.npy: can't be read"),
        (["missing.npy"], "missing.npy: No such file"),
        (["--size", "m=3"], "no size m"),
        (["--size", "n"], "expected NAME=NUMBER"),
        (["-p", "fold"], "must be lowered"),
    ],
)
def test_bad_input_is_reported(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("wide.npy", np.ones((2, 100)))
    Path("text.npy").write_text("1, 2, 3")
    assert run.main([SOFTMAX, *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_profile_and_a_race(capsys):
    assert run.main([SOFTMAX, "--size", "n=50", "--profile", "--against", "cpu without fuse"]) == 0
    said = capsys.readouterr().out
    assert re.search(r"amax_sum_exp_0 +1 +[\d.]+ +100%( +[\d.]+ +\d+%){2} .*softmax.mlir:", said)
    assert re.search(r"against cpu without fuse .*x to .*x over 15 rounds", said)


def test_a_miscompile_is_reported(tmp_path, capsys):
    # The call claims that a reversal is right in place, so bufferising it changes the result.
    (tmp_path / "lie.mlir").write_text("""
    kernel.func @reverse(%x : buffer f32[8], %y : buffer f32[8]) grid () {
      kernel.for t = 0 to 8 {
        %a = kernel.load %x[7 - t] : f32
        kernel.store %a, %y[t]
      }
    }
    func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
      %a = elem.neg %x
      %y = kernel.call @reverse(%a) in_place [0, 0] : f32[8]
      func.return %y : !graph.tensor<f32[8]>
    }""")
    assert run.main([str(tmp_path / "lie.mlir")]) == 1
    assert "DIFFERS from the interpreter in 4 elements" in capsys.readouterr().out
