"""The parts of `prelude.py`, as text for a generated module to carry."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import cache
from importlib import resources

_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")


def words_in(source: str) -> set[str]:
    """The names that a piece of Python may refer to."""
    return set(_WORD.findall(re.sub(r'(?s)""".*?"""|"[^"\n]*"|#[^\n]*', "", source)))


@cache
def definitions() -> Mapping[str, str]:
    """By name, in the prelude's order."""
    source = _without_annotations(resources.files(__package__).joinpath("prelude.py").read_text(encoding="utf-8"))
    lines, found = source.splitlines(), {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            name, first = node.name, min(each.lineno for each in (node, *node.decorator_list))
        elif isinstance(node, ast.Assign):
            name, first = ast.unparse(node.targets[0]), node.lineno
        else:
            continue
        found[name] = "\n".join(lines[first - 1 : node.end_lineno])
    return found


def needed_by(source: str) -> list[str]:
    """The definitions that some code uses, directly or not."""
    known, wanted, pending = definitions(), set[str](), words_in(source)
    while fresh := (pending & known.keys()) - wanted:
        wanted |= fresh
        pending = {word for name in fresh for word in words_in(known[name])}
    return [text for name, text in known.items() if name in wanted]


def _without_annotations(source: str) -> str:
    """They would need imports beyond torch and triton. The prelude is ASCII, so columns count characters."""
    starts = [0, *(match.end() for match in re.finditer("\n", source))]
    cuts = []
    for node in ast.walk(ast.parse(source)):
        for annotation, mark in ((getattr(node, "annotation", None), ":"), (getattr(node, "returns", None), " ->")):
            if annotation is not None:
                begin = starts[annotation.lineno - 1] + annotation.col_offset
                cuts.append(
                    (source.rindex(mark, 0, begin), starts[annotation.end_lineno - 1] + annotation.end_col_offset)
                )
    for begin, end in sorted(cuts, reverse=True):
        source = source[:begin] + source[end:]
    return source
