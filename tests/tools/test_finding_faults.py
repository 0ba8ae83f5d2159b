"""`--check-each`, reproducers, `toroid-reduce`, and looking at intermediates."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import toroid
from support import compiled
from toroid.dialects.io.text import parse_file
from toroid.tools import opt, reduce

ROOT = Path(__file__).parents[2]
FAULTY = str(ROOT / "tests/lit/tools/Inputs/faulty.py")
BERT = str(ROOT / "examples/corpus/bert.mlir")


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def run_line(path):
    words = shlex.split(path.read_text().partition("\n")[0])[3:]
    return [word.replace("%s", str(path)).replace("%S", str(path.parent)) for word in words]


@pytest.mark.parametrize("place", ["after dce", "after fuse"])
def test_a_wrong_pass_is_named_and_reduced_to_a_failing_test(place, tmp_path, capsys):
    flags = [BERT, "--load", FAULTY, "-p", f"cpu,swap-subtractions {place}"]
    assert opt.main([*flags, "--check-each"]) == 1
    said = capsys.readouterr().err
    assert re.search(r"bert.mlir:\d+:\d+: error: the pass swap-subtractions changed result 0", said)
    assert "the first value that changed is %v" in said and ("elem.sub" if "dce" in place else "loop.nest") in said
    assert reduce.main([*flags, "-o", str(test := tmp_path / "small.mlir")]) == 0
    assert reduce.size_of(parse_file(test)) <= (1 if "dce" in place else 10)
    assert opt.main(run_line(test)) == 1 and "swap-subtractions changed" in capsys.readouterr().err


@pytest.mark.parametrize("path", sorted((ROOT / "examples/corpus").glob("*.mlir")), ids=lambda path: path.stem)
def test_no_pass_changes_the_corpus(path, tmp_path):
    assert opt.main([str(path), "-p", "cpu", "--check-each", "-o", str(tmp_path / "out.mlir")]) == 0
    assert "host.launch" in (tmp_path / "out.mlir").read_text()


def test_the_same_works_under_torch_compile_at_any_level():
    def function(x):
        return F.dropout(x, 0.5).cumsum(0) - x.exp()

    x = torch.randn(300, 100)
    torch.manual_seed(1)
    checked = compiled(function, check_each=True)(x)
    torch.manual_seed(1)
    assert torch.equal(checked, compiled(function)(x))
    faulty = compiled(function, check_each=True, load=FAULTY, pipeline="cpu,swap-subtractions after tile-cpu")
    with pytest.raises(toroid.CompileError, match=r"(?s)faults.py:\d+.*swap-subtractions changed.*= kernel.call"):
        faulty(x)


def test_a_pass_that_throws_leaves_a_reproducer_that_reduces(tmp_path, capsys):
    assert opt.main([BERT, "--load", FAULTY, "-p", "cpu,choke-on-erf after cse"]) == 1
    said = capsys.readouterr().err
    assert re.search(r"the pass choke-on-erf raised KeyError at .*faulty.py:\d+", said) and "Traceback" not in said
    arguments = shlex.split(re.search(r"to reproduce it: toroid-opt (.*)", said)[1])
    assert arguments[-2:] == ["-p", "choke-on-erf"] and arguments == run_line(Path(arguments[0]))
    assert reduce.main([*arguments, "-o", str(tmp_path / "small.mlir")]) == 0
    assert reduce.size_of(parse_file(tmp_path / "small.mlir")) == 1


def test_there_is_nothing_to_reduce_where_nothing_fails(capsys):
    assert reduce.main([str(ROOT / "examples/softmax.mlir"), "-p", "fold", "--size", "n=2"]) == 1
    assert "no pass fails" in capsys.readouterr().err


def test_the_first_nan_is_blamed_on_its_line(each_target):
    def function(x):
        y = x.log().flip(0).cumsum(1)
        return y @ y

    checked = compiled(function, check_nan=True)
    torch.testing.assert_close(checked(x := torch.rand(4, 4) + 1), function(x))
    with pytest.raises(FloatingPointError, match=r"log.*test_finding_faults.py:\d+.* has NaN in 16 of 16"):
        checked(-x)


def test_intermediates_are_printed_and_saved(tmp_path, capsys):
    def function(x):
        return (x @ x).flip(0) @ x

    x = torch.arange(4.0).view(2, 2)
    compiled(function, print_intermediates=True, save_intermediates=tmp_path / "seen")(x)
    saved = [np.load(path).tolist() for path in sorted((tmp_path / "seen").iterdir())]
    assert saved == [(x @ x).tolist(), function(x).tolist()]
    assert "matmul_0: f32[2, 2]" in capsys.readouterr().out


def test_kernels_appear_by_name_in_the_profiler():
    softmax, x = compiled(lambda x: x.softmax(-1)), torch.randn(4, 30)
    softmax(x)
    with torch.profiler.profile() as profile:
        torch.testing.assert_close(softmax(x), x.softmax(-1))
    assert "toroid::amax_sum_exp_0" in {event.name for event in profile.events()}


DROP_SMALL_CONSTANTS = """
from toroid.extend import Entry, ModulePass, constant_of, replace_results

class Drop(ModulePass):
    name = "drop-epsilon"

    def apply(self, ctx, module):
        for op in Entry(module).block.ops:
            if op.name == "elem.add" and 0 < (constant_of(op.operands[1]) or 0) < 1e-4:
                replace_results(op, op.operands[:1])
"""


@pytest.mark.parametrize(("epsilon", "inputs"), [(1e-5, "1024 times smaller"), (1e-12, "of zero")])
def test_a_dropped_epsilon_shows_at_another_scale(epsilon, inputs, tmp_path, capsys):
    norm = toroid.from_torch(lambda x: F.layer_norm(x, (64,), eps=epsilon), [torch.ones(4, 64)])
    (tmp_path / "norm.mlir").write_text(str(norm))
    (tmp_path / "drop.py").write_text(DROP_SMALL_CONSTANTS)
    flags = ["--load", str(tmp_path / "drop.py"), "-p", "fold,drop-epsilon", "--check-each"]
    assert opt.main([str(tmp_path / "norm.mlir"), *flags]) == 1
    assert f"the pass drop-epsilon changed result 0 for inputs {inputs}" in capsys.readouterr().err
