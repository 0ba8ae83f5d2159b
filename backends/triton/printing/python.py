"""Small pieces of Python text: names that can't clash, literals, and tidy expressions."""

from __future__ import annotations

import ast
import builtins
import itertools
import json
import keyword
import re
from collections.abc import Iterable, Set

from toroid.backends.triton.printing.library import definitions
from toroid.dialects.core.dtypes import DType

_LINE_LENGTH = 120
_RESERVED = "torch triton tl TensorDescriptor call run device stream INDEX CHOICE _"


class Names:
    """Hands out identifiers for one Python scope. Whatever the IR calls a thing, the result is only a name."""

    def __init__(self, outer: Names | None = None) -> None:
        fixed = (*keyword.kwlist, *dir(builtins), *definitions(), *_RESERVED.split())
        self._taken: set[str] = set(fixed if outer is None else outer._taken)
        self._numbers: dict[str, Iterable[int]] = {}

    def claim(self, name: str, avoiding: Set[str]) -> str:
        """The name itself if it is free, and otherwise one like it."""
        if name in self._taken:
            self._taken |= avoiding
            return self.fresh(name)
        self._taken.add(name)
        return name

    def fresh(self, hint: str) -> str:
        stem = re.sub(r"\W+", "_", hint, flags=re.ASCII).strip("_")
        stem = stem if stem[:1].isalpha() else f"v{stem}"
        numbers, joint = self._numbers.setdefault(stem, itertools.count(1)), "_" * stem[-1].isdigit()
        name = (
            stem
            if stem not in self._taken
            else next(n for i in numbers if (n := f"{stem}{joint}{i}") not in self._taken)
        )
        self._taken.add(name)
        return name


def string(text: str) -> str:
    """JSON's strings are Python's too, but for how they write what lies beyond 16 bits."""
    return json.dumps(text) if text.isascii() else ascii(text)


def comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else "?" for c in text)


_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift)


class _Clarify(ast.NodeTransformer):
    """Few readers know the precedence of bitwise operators, so what they take keeps its parentheses."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, _BITWISE):
            node.left, node.right = (
                ast.Name(f"({ast.unparse(x)})") if isinstance(x, ast.BinOp) and type(x.op) is not type(node.op) else x
                for x in (node.left, node.right)
            )
        return node


def tidy(expression: str) -> str:
    """Without needless parentheses, and spaced in the usual way."""
    text = ast.unparse(_Clarify().visit(ast.parse(expression, mode="eval")))
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def tupled(items: Iterable[object]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({listed(items)})"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def is_float8(dtype: DType) -> bool:
    return dtype.is_float and dtype.size == 1


def torch_type(dtype: DType) -> str:
    return f"torch.{dtype.full_name}"


def triton_type(dtype: DType) -> str:
    """An 8-bit float is held as its bits, because Triton's conversions differ from PyTorch's and need a recent GPU."""
    return "tl.int1" if dtype is DType.BOOL else "tl.uint8" if is_float8(dtype) else f"tl.{dtype.full_name}"


def wrapped(source: str) -> str:
    """Each long line that ends in a call or a signature gets its arguments on a line of their own."""
    lines = []
    for line in source.split("\n"):
        opening = _last_opening(line) if len(line) > _LINE_LENGTH and line.endswith((")", "):")) else None
        if opening is None or "#" in line or ")" in line[:opening].rpartition("]")[2]:
            lines.append(line)
        else:
            indent, closing = " " * (len(line) - len(line.lstrip())), line.rindex(")")
            lines += [line[: opening + 1], f"{indent}    {line[opening + 1 : closing]}", indent + line[closing:]]
    return "\n".join(lines)


def _last_opening(line: str) -> int | None:
    """Where the parenthesis opens that closes last."""
    opened, found = [], None
    for token in re.finditer(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|[()]""", line):
        if token[0] == "(":
            opened.append(token.start())
        elif token[0] == ")" and opened:
            found = opened.pop()
    return found
