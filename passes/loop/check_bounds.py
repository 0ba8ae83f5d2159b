"""Check, as the program runs, each index of a nest that ranges don't prove to be inside its tensor.

                                        %at = loop.value i + 1
    %a = loop.load %x[i + 1]     =>     loop.index %at as (k < n)
                                        %a = loop.load %x[k]

The driver runs it on any nests that it is given, since someone may have written them by hand. Those that the passes
make need no checks. An integer result that may be left partly undefined gets a barrier, so that no pass concludes
from what is stored that all its elements are safe indices.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import graph, host, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.fields import count
from toroid.dialects.core.op import Op
from toroid.dialects.core.types import TensorType, dtype_of, layout_of
from toroid.dialects.index import Atom, Call, Expr, Ranges, maximum
from toroid.passes.analysis.nests import all_nests, ranges_of
from toroid.passes.builder import Values
from toroid.passes.loop.builder import Index
from toroid.passes.loop.copier import Copier
from toroid.passes.loop.fusion_legality import determines
from toroid.passes.rewriting import insert_before, replace

_LARGEST_INDEX = 1 << 62


@dataclass(frozen=True)
class CheckBounds(ModulePass):
    """Add run-time checks to the accesses of hand-written nests."""

    name = "check-bounds"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        for nest in (nest for nest in all_nests(entry) if not nest.is_scheduled):
            if conditions := _requirements(nest, entry):
                insert_before(nest, host.RequireOp.make(conditions=conditions))
            checked = (checker := _Checker.of_nest(nest, entry)).rebuild(nest)
            if checker.has_checked:
                replace(nest, checked)
                nest = checked
            else:
                checked.erase()
            for result in nest.results:
                if dtype_of(result).kind in "iu" and not _is_stored_whole(nest, result):
                    barrier = graph.BarrierOp.make([result], [result.type])
                    result.replace_uses_with_if(barrier.result, lambda use: isinstance(use.operation, loop.LoadOp))
                    entry.block.insert_op_after(barrier, nest)


def _requirements(nest: loop.NestOp, entry: Entry) -> tuple[Expr, ...]:
    """What ranges take for granted: no shape is negative, a divisor is positive, and no index overflows."""
    conditions, sizes, ranges = list[Expr](), set(entry.sizes), ranges_of(nest)
    for op in nest.walk():
        conditions += (size for t in op.result_types if isinstance(t, TensorType) for size in t.shape)
        for expr in op.exprs() if isinstance(op, Op) else ():
            conditions += [_LARGEST_INDEX - _magnitude(expr, ranges)] * (expr.atom is None or expr.has_calls)
            for divisor in (call.right for call in expr.calls() if call.divides):
                if divisor.names <= sizes:
                    conditions.append(maximum(divisor - 1, -count(loop.axes_around(op))))
                elif not ranges.proves(divisor - 1):
                    raise CompileError(f"{op.name}: the divisor {divisor} may not be positive", op)
    return tuple(each for each in dict.fromkeys(conditions) if not Ranges().proves(each))


def _magnitude(expr: Expr, ranges: Ranges) -> Expr:
    """In terms of sizes, at least the absolute value of an index and of each of its parts."""

    def bound(atom: Atom) -> Expr:
        if isinstance(atom, Call):
            return _magnitude(atom.left, ranges) + _magnitude(atom.right, ranges)
        return _magnitude(ranges.bounds[atom][1] + 1, Ranges()) if atom in ranges.bounds else Expr.of(atom)

    return Expr.from_terms((monomial, abs(coefficient)) for monomial, coefficient in expr.terms).map_atoms(bound)


def _is_stored_whole(nest: loop.NestOp, result: OpResult) -> bool:
    if (store := nest.store_of(result.index)) is None:
        return True
    layout, axes = layout_of(result), loop.axes_around(store)
    guarded = any(isinstance(op, loop.IfOp) for op in loop.enclosing(store))
    everywhere = determines(store.index.data, layout.shape, range(len(layout.shape)), axes)
    return everywhere and count(axes) == layout.count and not guarded


class _Checker(Copier):
    has_checked = False

    def _checked(self, tensor: SSAValue, index: Index) -> Index:
        builder, checked = self.builder, []
        for position, size in zip(builder.simplified(index), layout_of(tensor).shape, strict=True):
            if not builder.ranges.within(position, size):
                self.has_checked, position = True, builder.bind_index(builder.value(position), size)
            checked.append(position)
        return checked

    def load(self, tensor: SSAValue, index: Index) -> SSAValue:
        return super().load(tensor, self._checked(tensor, index))

    def store(self, value: SSAValue, tensor: SSAValue, index: Index) -> None:
        super().store(value, tensor, self._checked(tensor, index))

    def copy_op(self, op: Operation) -> Values:
        if not isinstance(op, loop.UpdateOp):
            return super().copy_op(op)
        index = self._checked(op.destination, self.mapped(op.index.data))
        self.builder.update(self[op.value], self[op.base], self[op.destination], index, op.kind.data)
        return ()
