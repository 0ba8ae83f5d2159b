"""Match errors against `// expected-error {{text}}` comments, as MLIR's `--verify-diagnostics` does.

A comment speaks of its own line, or of another with `@+1`, `@-2` and so on. The text is a substring.
"""

from __future__ import annotations

import re

from toroid.dialects.errors import CompileError

_EXPECTATION = re.compile(r"//\s*expected-error\s*(?:@([+-]\d{1,9}))?\s*\{\{(.*)\}\}")


def mismatches(name: str, text: str, first_line: int, error: CompileError | None) -> list[str]:
    """A complaint for each expected error that did not come, and for an error that was not expected."""
    complaints = []
    for number, line in enumerate(text.split("\n"), first_line):
        if (found := _EXPECTATION.search(line)) is None:
            continue
        meant = number + int(found[1] or 0)
        if error and error.position and error.position.line.data == meant and found[2] in error.message:
            error = None
        else:
            complaints.append(f"{name}:{meant}:1: error: the expected error '{found[2]}' was not produced")
    return complaints if error is None else [*complaints, f"unexpected: {error}"]
