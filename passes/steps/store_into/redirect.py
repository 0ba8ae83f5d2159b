"""Make a nest put one of its results into a larger tensor."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import OpResult, SSAValue

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.passes.loop.builder import Index, NestBuilder
from toroid.passes.loop.copier import Copier
from toroid.passes.rewriting import insert_before


def only_choice(nest: loop.NestOp) -> tuple[loop.IfOp, loop.StoreOp] | None:
    """The body of a nest that stores one value or another, by position."""
    match list(nest.block.ops):
        case [loop.IfOp() as choice, loop.StoreOp() as store] if tuple(choice.results) == (store.value,):
            return choice, store
    return None


def may_redirect(tensor: OpResult) -> bool:
    """Whether a nest stores the tensor, under no guard, and does not read it back."""
    store = tensor.op.store_of(tensor.index) if isinstance(tensor.op, loop.NestOp) else None
    if store is None or not store.destination.has_one_use():
        return False
    return not any(
        isinstance(op, loop.IfOp) or (isinstance(op, loop.NestOp) and op.is_scheduled) for op in loop.enclosing(store)
    )


def redirected(tensor: OpResult, moved: Callable[[Index], Index], base: SSAValue, entry: Entry) -> SSAValue:
    """Insert a copy of the tensor's nest that puts it into `base`. Only the tensor's uses stay with the old nest."""
    old = tensor.op
    assert isinstance(old, loop.NestOp)
    target = old.block.args[tensor.index]

    class Putter(Copier):
        def store(self, value: SSAValue, destination: SSAValue, index: Index) -> None:
            if destination is target:
                self.builder.update(value, base, self[target], moved(index), "put")
            else:
                super().store(value, destination, index)

    types = [base.type if result is tensor else result.type for result in old.results]
    builder = NestBuilder(entry.sizes, types, (axis.extent for axis in old.axes.data))
    putter = Putter(builder, {}, dict(zip(old.block.args, builder.outputs, strict=True)))
    putter.rename(old.axes.data, builder.axes)
    insert_before(old, new := putter.rebuild(old))
    for result, replacement in zip(old.results, new.results, strict=True):
        if result is not tensor:
            result.replace_all_uses_with(replacement)
    return new.results[tensor.index]
