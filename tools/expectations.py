"""Match diagnostics against `// expected-error {{text}}` and `expected-remark` comments, as MLIR does.

A comment speaks of its own line, or of another with `@+1`, `@-2`, `@above` or `@below`. The text is a substring. After
`expected-error-re`, whatever stands between inner double braces is a regular expression.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from toroid.dialects.core.errors import CompileError
from toroid.passes.context import Remark

_EXPECTATION = re.compile(r"//\s*expected-(error|remark)(-re)?\s*(?:@([+-]\d{1,9}|above|below))?\s*\{\{(.*)\}\}")


def expects_remarks(text: str) -> bool:
    return any(found[1] == "remark" for found in _EXPECTATION.finditer(text))


def mismatches(name: str, text: str, first_line: int, diagnostics: Sequence[CompileError | Remark]) -> list[str]:
    """A complaint for each expected diagnostic that did not come, and for each that was not expected."""
    complaints, unmatched, lines = [], list(diagnostics), text.split("\n")
    for at, line in enumerate(lines):
        if (found := _EXPECTATION.search(line)) is None:
            continue
        kind, meant = CompileError if found[1] == "error" else Remark, first_line + _meant(lines, at, found[3])
        try:
            pattern = re.compile(_pattern(found[4]) if found[2] else re.escape(found[4]))
        except re.error as error:
            complaints.append(f"{name}:{first_line + at}:1: error: can't read the regular expression: {error}")
            continue
        there = (x for x in unmatched if isinstance(x, kind) and x.position and x.position.line.data == meant)
        if (match := next((x for x in there if pattern.search(x.message)), None)) is None:
            complaints.append(f"{name}:{meant}:1: error: the expected {found[1]} '{found[4]}' was not produced")
        else:
            unmatched.remove(match)
    return [*complaints, *(f"unexpected: {each}" for each in unmatched)]


def _meant(lines: Sequence[str], at: int, where: str | None) -> int:
    if where not in ("above", "below"):
        return at + int(where or 0)
    others = range(at - 1, -1, -1) if where == "above" else range(at + 1, len(lines))
    return next((other for other in others if not _EXPECTATION.search(lines[other])), at)


def _pattern(text: str) -> str:
    parts = re.split(r"\{\{(.*?)\}\}", text)
    return "".join(f"(?:{part})" if at % 2 else re.escape(part) for at, part in enumerate(parts))
