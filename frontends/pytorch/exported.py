"""Import what `torch.export` made, with its symbolic sizes."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

import torch
from torch._dynamo.convert_frame import compile_lock
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from xdsl.dialects.builtin import ModuleOp

from toroid.dialects import graph, host
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.types import TensorType, layout_of
from toroid.dialects.index import Expr
from toroid.dialects.io.verify import verify
from toroid.frontends.pytorch.importer import UnsupportedGraph, import_graph
from toroid.frontends.pytorch.metadata import bytes_of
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
    """The user's tensors and symbolic integers are the arguments of `main`.

    Parameters and buffers are constants, but those that the program writes to are its state.
    """
    with compile_lock:  # tracing patches PyTorch for the whole process
        functional = program.run_decompositions({})
    graph_module = functional.module(check_guards=False)
    state = _lift_state(graph_module)
    try:
        imported = import_graph(graph_module, may_guard=False, policy=policy)
    except UnsupportedGraph as error:
        raise CompileError(f"Toroid does not compile a graph with {error}", error.location) from None
    if imported.constants:
        raise TypeError(f"result {min(imported.constants)} of the program is not a tensor")
    entry, conditions = Entry(imported.module), []
    _add_state(entry, state)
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


def _lift_state(module: GraphModule) -> list[torch.Tensor]:
    """Make each attribute that the graph writes to its first input. Returns their values, in that order."""
    writes = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    written = dict.fromkeys(node.args[0].target for node in writes if node.args[0].op == "get_attr")
    first = next(iter(module.graph.nodes))
    placeholders: dict[str, Node] = {}
    for name in written:
        with module.graph.inserting_before(first):
            placeholders[name] = module.graph.placeholder(f"state{len(placeholders)}")
    for node in module.graph.find_nodes(op="get_attr"):
        if node.target in written:
            placeholders[node.target].meta = node.meta
            node.replace_all_uses_with(placeholders[node.target])
            module.graph.erase_node(node)
    return [attrgetter(name)(module) for name in written]


def _add_state(entry: Entry, values: Sequence[torch.Tensor]) -> None:
    """For the first arguments."""
    assert entry.func.parent is not None
    for value, argument in zip(values, entry.block.args, strict=False):
        layout = layout_of(argument)
        literal = graph.LiteralOp.make([], [TensorType.of(layout.dtype, layout.shape)], elements=bytes_of(value))
        entry.func.parent.insert_op_before(literal, entry.func)
