"""What lit can't show of `toroid-opt`, since its files have one kind of line ending."""

import pytest

from toroid.tools import opt

LINES = ["func.func @main() {", "  func.return", "}", "// -----", "func.func @main() {", "  %y = elem.exp %z", "}"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_any_line_ending_splits_and_quotes_alike(ending, tmp_path, capsys):
    path = tmp_path / "two.mlir"
    path.write_bytes(ending.join(LINES).encode())
    assert opt.main([str(path), "--split-input-file"]) == 1
    assert capsys.readouterr().err == f"{path}:6:17: error: %z is not defined here\n{LINES[5]}\n{' ' * 16}^\n"
