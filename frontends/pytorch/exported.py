"""Import what `torch.export` made, with its symbolic sizes."""

from __future__ import annotations

import zipfile
from pathlib import Path

import torch
from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp

from toroid.dialects import host
from toroid.dialects.entry import Entry
from toroid.dialects.errors import CompileError
from toroid.dialects.index import Expr
from toroid.dialects.verify import verify
from toroid.frontends.pytorch.importer import UnsupportedGraph, import_graph
from toroid.frontends.pytorch.policy import Policy

_UNBOUNDED = 1 << 62


def load_exported(path: Path) -> ExportedProgram:
    """The format holds pickles, so the file must come from someone who is trusted."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise CompileError(f"{path}: not a .pt2 archive")
    try:
        return torch.export.load(path)
    except Exception as error:
        raise CompileError(f"{path}: PyTorch can't load it: {' '.join(str(error).split())[:200]}") from None


def from_exported(program: ExportedProgram, policy: Policy) -> ModuleOp:
    """The user's tensors and symbolic integers are the arguments of `main`. Parameters and buffers are constants."""
    functional = program.run_decompositions({})
    try:
        imported = import_graph(functional.module(check_guards=False), may_guard=False, policy=policy)
    except UnsupportedGraph as error:
        raise CompileError(f"Toroid does not compile a graph with {error}", error.location) from None
    if imported.constants:
        raise TypeError(f"result {min(imported.constants)} of the program is not a tensor")
    entry, conditions = Entry(imported.module), []
    for symbol, bounds in functional.range_constraints.items():
        if str(symbol) in entry.argument_sizes:
            size = Expr.of(str(symbol))
            # Export traces a size as at least 2, and lets 0 and 1 pass.
            conditions += [size - int(bounds.lower)] if bounds.lower > 2 else []
            conditions += [int(bounds.upper) - size] if bounds.upper < _UNBOUNDED else []
    if conditions and entry.block.first_op is not None:
        entry.block.insert_op_before(host.RequireOp.make(conditions=tuple(conditions)), entry.block.first_op)
    verify(imported.module)
    return imported.module
