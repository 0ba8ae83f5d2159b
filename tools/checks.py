"""`toroid-checks`: write or refresh the CHECK lines of a lit test, from what its RUN line prints now.

Values' names are captured, so the checks survive renumbering. Trim them to the point of the test afterwards.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from toroid.cache import store
from toroid.dialects.io import text
from toroid.tools import opt
from toroid.tools.common import Parser, UsageError, exit_status

_RUN = re.compile(r"(?m)^//\s*RUN:\s*toroid-opt\s+(.*?)\s*\|\s*FileCheck\s+%s(?:\s+--check-prefix[= ](\w+))?\s*$")
_SEPARATOR = re.compile(r"(?m)^([ \t]*// -----+[ \t]*)$")


def refreshed(path: Path, source: str) -> str:
    runs = _RUN.findall(source)
    if not runs:
        raise UsageError(f"{path}: expected a line like '// RUN: toroid-opt %s -p PASS | FileCheck %s'")
    parts = _SEPARATOR.split(source)
    for command, prefix in runs:
        words = (word.replace("%s", str(path)).replace("%S", str(path.parent)) for word in shlex.split(command))
        args = opt.parser().parse_args(list(words))
        output, complaints = opt.Opt(args).outputs(str(path), source)
        if complaints:
            raise UsageError(f"{path}: its RUN line fails:\n{complaints[0]}")
        filled = [at for at in range(0, len(parts), 2) if not text.is_blank(parts[at])]
        for at, printed in zip(filled, _SEPARATOR.split(output)[::2], strict=False):
            parts[at] = _with_checks(parts[at], _check_lines(printed, prefix or "CHECK"), prefix or "CHECK")
    return "".join(parts)


def _check_lines(output: str, prefix: str) -> list[str]:
    lines = [line for line in output.splitlines() if line.strip()]
    if lines and lines[0].startswith("builtin.module"):
        lines = [line.removeprefix("  ") for line in lines[1:-1]]
    captured: dict[str, str] = {}
    count = 0

    def variable(found: re.Match[str], defined: set[str]) -> str:
        nonlocal count
        if found[0] in defined or found[0] not in captured:
            captured[found[0]], count = f"V{count}", count + 1
            defined.discard(found[0])
            return f"[[{captured[found[0]]}:%[A-Za-z0-9_.$-]+]]"
        return f"[[{captured[found[0]]}]]"

    checks = []
    for at, line in enumerate(lines):
        results = re.match(r"\s*((?:%[\w.$-]+(?:, )?)+) = ", line)
        defined = {
            *re.findall(r"%[\w.$-]+", results[1] if results else ""),
            *re.findall(r"(%[\w.$-]+) ?:(?= !|$)", line),
        }
        defined.update(re.findall(r"(%[\w.$-]+) : ", line) if line.endswith("{") else ())
        literal = re.sub(r"\{\{|\[\[|\[(?=%)", lambda found: "{{" + re.escape(found[0]) + "}}", line)
        pattern = re.sub(r"%[\w.$-]+", lambda found: variable(found, defined), literal)  # noqa: B023
        checks.append(f"// {prefix}{'-NEXT:' if at else ':     '} {pattern}")
    return checks


def _with_checks(part: str, checks: Sequence[str], prefix: str) -> str:
    """In place of those that it has, just before its first line of IR."""
    old = re.compile(rf"\s*//\s*{prefix}(-[A-Z]+(-\d+)?)?:")
    lines = [line for line in part.split("\n") if not old.match(line)]
    first = next(at for at, line in enumerate(lines) if not text.is_blank(line))
    return "\n".join([*lines[:first], *checks, *lines[first:]])


def _main(argv: Sequence[str] | None) -> int:
    parser = Parser("toroid-checks", description="Write or refresh the CHECK lines of lit tests, in place.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a file would change")
    args, stale = parser.parse_args(argv), []
    for path in args.files:
        if (new := refreshed(path, source := text.read(path))) != source:
            stale.append(path)
            if not args.check:
                mode, ending = path.stat().st_mode, "\r\n" if b"\r\n" in path.read_bytes() else "\n"
                store.write_atomically(path.resolve(), new.replace("\n", ending).encode())
                os.chmod(path, mode)
            print(f"{path}: {'is out of date' if args.check else 'written'}")
    return int(args.check and bool(stale))


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("toroid-checks", lambda: _main(argv))


if __name__ == "__main__":
    sys.exit(main())
