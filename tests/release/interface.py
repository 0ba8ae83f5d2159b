"""Describe the public interface as JSON: `python tests/release/interface.py > tests/release/COMMIT/interface.json`."""

import contextlib
import dataclasses
import enum
import importlib
import inspect
import io
import json
import re

from toroid.extend import Op
from toroid.options import Options
from toroid.passes.pipeline import PASSES

MODULES = ("toroid", "toroid.extend", "toroid.passes.choices")
TOOLS = ("opt", "run", "reduce", "explain.main", "importer", "checks")


def parameters(function):
    """Each as its name, its kind, and whether it may be left out."""
    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, each.default is not each.empty] for each in found]


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("toroid")


def described(name, thing):
    """A callable's parameters, or None for any other name; and the same for the members of a class or a module."""
    makes = inspect.isclass(thing) and is_ours(thing.__init__) and not issubclass(thing, enum.Enum)
    yield name, parameters(thing) if makes or inspect.isfunction(thing) or inspect.ismethod(thing) else None
    if inspect.ismodule(thing):
        own = {k: v for k, v in vars(thing).items() if str(getattr(v, "__module__", "")).startswith(thing.__name__)}
        members = [*own]
    elif inspect.isclass(thing):
        members = [member for base in thing.__mro__ if is_ours(base) for member in vars(base)]
        if thing is not Op and issubclass(thing, Op):  # what every op has stands once
            members = [member for member in members if not hasattr(Op, member)]
        members += [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    else:
        members = []
    for member in sorted({member for member in members if not member.startswith("_")}):
        value = getattr(thing, member, None)
        if inspect.ismodule(thing) or inspect.isroutine(value):
            yield from described(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}", None


def flags(tool):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
        importlib.import_module(f"toroid.tools.{tool}").main(["--help"])
    return sorted(set(re.findall(r"(?m)(?:^  |, )(--?[a-z][\w-]*)", text.getvalue())))


def interface():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found.update(described(f"{module.__name__}.{name}", getattr(module, name)))
    found |= {f"option {field.name}": None for field in dataclasses.fields(Options)}
    found |= {f"pass {name}": parameters(kind) for name, kind in PASSES.items()}
    return found | {f"tool {tool} {flag}": None for tool in TOOLS for flag in flags(tool)}


if __name__ == "__main__":
    print("{", ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in interface().items()), "}", sep="\n")
