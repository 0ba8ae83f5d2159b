"""Runs each file of the lit suite. `lit tests/lit` runs them without pytest."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

SUITE = Path(__file__).parent / "lit"
FILES = sorted(path.relative_to(SUITE) for path in SUITE.rglob("*.mlir") if "Inputs" not in path.parts)


@pytest.mark.parametrize("file", FILES, ids=str)
def test_lit(file, tmp_path):
    command = [Path(sysconfig.get_path("scripts")) / "lit", "-v", f"-Doutput={tmp_path}", SUITE / file]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
