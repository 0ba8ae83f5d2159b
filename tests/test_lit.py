"""Runs each file of the lit suite. `lit tests/lit` runs them without pytest.

Starting Python takes longer than most of these tests, so the plainest files are run in this process.
"""

import io
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest
from filecheck.main import main as filecheck

from toroid.tools import opt

SUITE = Path(__file__).parent / "lit"
FILES = sorted(path.relative_to(SUITE) for path in SUITE.rglob("*.mlir") if "Inputs" not in path.parts)
PLAIN_RUN = re.compile(r"toroid-opt %s ([^%|>]*)(?:\| FileCheck %s([^%|>]*))?")
FAIL_BY_DESIGN = {"passes/graph/fold.mlir": "division by zero", "passes/loop/check_bounds.mlir": "leaves a dimension"}
"""The only tests of passes with a program whose results can't be compared."""


@pytest.mark.parametrize("file", FILES, ids=str)
def test_lit(file, tmp_path, capsys, monkeypatch):
    path = str(SUITE / file)
    runs = [PLAIN_RUN.fullmatch(line) for line in re.findall(r"// RUN: (.*)", Path(path).read_text())]
    if not runs or not all(runs):
        command = [Path(sysconfig.get_path("scripts")) / "lit", "-a", f"-Doutput={tmp_path}", path]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0 and "nothing is compared" not in done.stdout, done.stdout + done.stderr
        return
    for run in runs:
        checking = ["--check-each"] if file.parts[0] == "passes" else []  # as passes/lit.local.cfg has it
        status = opt.main([path, *checking, *shlex.split(run[1])])
        output, complaints = capsys.readouterr()
        assert status == 0, complaints
        assert all(FAIL_BY_DESIGN.get(str(file), "\n") in line for line in complaints.splitlines()), complaints
        if run[2] is not None:
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(output.encode())))
            with pytest.raises(SystemExit) as stop:
                filecheck(["filecheck", path, *shlex.split(run[2])])
            assert stop.value.code == 0, capsys.readouterr().err
