"""Make a program of some of another's ops, to time them or to test them alone."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from toroid.dialects import kernel
from toroid.dialects.core.entry import Entry, build_module, defining_exprs
from toroid.dialects.core.subprograms import ControlBase
from toroid.dialects.core.target import retarget, target_of
from toroid.dialects.core.types import SizeType, names_in
from toroid.dialects.index import Expr
from toroid.passes.analysis.nests import names_used
from toroid.passes.rewriting import is_used, tensors_read


def extracted(entry: Entry, ops: Sequence[Operation]) -> ModuleOp:
    """What the ops read from others becomes an argument, and what no op among them alone reads becomes a result."""
    inside = {inner for op in ops for inner in op.walk()}
    read = list(dict.fromkeys(x for op in ops for x in tensors_read(op) if x.owner not in inside))
    needed = {name for op in ops for name in names_used(op)}.union(*(names_in(x.type) for x in read))
    bound = {size.name for x in read for size in defining_exprs(x.type)}
    bound.update(name for name, binder in entry.binders.items() if binder in inside)
    sizes = [SizeType(Expr.of(name)) for name in entry.sizes if name in needed - bound]
    block = Block(arg_types=[*(x.type for x in read), *sizes])
    values: dict[SSAValue, SSAValue] = dict(zip(read, block.args, strict=False))
    for old, new in values.items():
        new.name_hint = old.name_hint
    block.add_ops([op.clone(values) for op in ops])
    made = (x for op in ops for x in op.results)
    results = [values[x] for x in made if not is_used(x) or any(use.operation not in inside for use in x.uses)]
    hints = {name: size for name, size in entry.hints.items() if name in needed}
    module = build_module(block, results, {}, hints, entry.device, [each.clone() for each in _callees(entry, ops)])
    retarget(module, target_of(entry.func))
    if entry.is_frozen:
        Entry(module).freeze([at for at, x in enumerate(read) if x in entry.frozen])
    return module


def _callees(entry: Entry, ops: Sequence[Operation]) -> list[Operation]:
    module = entry.func.parent_op()
    assert isinstance(module, ModuleOp)
    kernels, callees = kernel.kernels_of(module), list[Operation]()
    for op in ops:
        if isinstance(op, kernel.Invocation):
            callees += (kernels[name] for name in (op.callee.data, *kernels[op.callee.data].alternatives.data))
        callees += op.bodies() if isinstance(op, ControlBase) else ()
    return list(dict.fromkeys(callees))
