"""Carry the source of a user's kernels into a generated module, under names that are free there."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from toroid.backends.triton.printing.python import Names


class ForeignSources:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.texts: list[str] = []
        self._launchers: dict[str, str] = {}

    def launcher(self, source: str) -> str:
        """The name of the source's last function."""
        if source not in self._launchers:
            tree = ast.parse(source)
            defined = [name for statement in tree.body for name in _defined_by(statement)]
            local = {name for each in tree.body if isinstance(each, ast.FunctionDef) for name in _locals_of(each)}
            renamed = {name: self.names.claim(name, avoiding=local | set(defined)) for name in dict.fromkeys(defined)}
            changed = {old: new for old, new in renamed.items() if old != new}
            self.texts.append(_renamed(source, tree, changed).strip())
            self._launchers[source] = renamed[defined[-1]]
        return self._launchers[source]


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    return [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _locals_of(function: ast.FunctionDef) -> set[str]:
    return {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}.union(
        *map(_defined_by, function.body)
    )


def _renamed(source: str, tree: ast.Module, names: Mapping[str, str]) -> str:
    """The text itself, comments and all, if no name changes."""
    for statement in tree.body:
        hidden = _locals_of(statement) if isinstance(statement, ast.FunctionDef) else set()
        inside = {node for each in getattr(statement, "body", ()) for node in ast.walk(each)}
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and not (node.id in hidden and node in inside):
                node.id = names.get(node.id, node.id)
            elif isinstance(node, ast.alias):
                node.asname = names.get(node.asname or node.name, node.asname)
        if isinstance(statement, ast.FunctionDef):
            statement.name = names.get(statement.name, statement.name)
    return "\n\n\n".join(map(ast.unparse, tree.body)) if names else source
