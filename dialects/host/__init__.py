"""The `host` dialect: the program that owns the buffers and launches the kernels.

    host.require (n >= 1)
    %tmp = host.place at 0 : buffer f32[n]
    %out = host.alloc : buffer f32[n]
    host.launch @exp(%x, %tmp)
    host.launch @scale(%tmp, %out)
    host.free %tmp

Sizes are bound from the arguments of `main`, and the arguments are checked against their types, before
the first op runs.

Invariants:
- A launch passes buffers of exactly the kernel's argument types.
- A buffer is not used after it is freed, and arguments are never freed.
- The arena belongs to one call, so a buffer placed in it is never returned, aliased or given to an extern.
- Placed buffers that are live together don't overlap, and a lender is idle while it lends (`memory_plan.py`).
"""

from __future__ import annotations

from typing import ClassVar, Self, TypeGuard

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Dialect, Operation, OpResult, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from toroid.dialects.core.boundary import (
    AliasBase,
    CollectiveBase,
    ExternBase,
    InspectBase,
    ItemBase,
    LibraryCall,
    LiteralBase,
    SeedBase,
    TransferBase,
    WaitBase,
    at_most,
    size_limits,
)
from toroid.dialects.core.fields import Conditions, Index
from toroid.dialects.core.op import Op, require, require_types
from toroid.dialects.core.subprograms import CallBase, CondBase, ControlBase, ForBase, PrepareBase, WhileBase
from toroid.dialects.core.types import BufferType, Layout, SizeType, layout_of
from toroid.dialects.index import Expr, Ranges, maximum
from toroid.dialects.kernel import ForeignBase, Invocation

ALIGNMENT = 64
"""Of the arena, of each buffer placed in it, and of scratch, in bytes."""


@irdl_op_definition
class RequireOp(Op):
    """Refuse the call unless the sizes meet these conditions."""

    name = "host.require"
    UNLABELLED: ClassVar = "conditions"
    HAS_EFFECT: ClassVar = True
    conditions = prop_def(Conditions)


@irdl_op_definition
class SizeOp(Op):
    """The integer that the result type describes, for `main` to return."""

    name = "host.size"
    result = result_def(SizeType)


@irdl_op_definition
class AllocOp(Op):
    """A new array with undefined contents, which may outlive the call."""

    name = "host.alloc"
    HAS_EFFECT: ClassVar = True
    result = result_def(BufferType)


@irdl_op_definition
class PlaceOp(Op):
    """A buffer with undefined contents, `at` bytes into the call's arena, or into a lender that is idle meanwhile."""

    name = "host.place"
    HAS_EFFECT: ClassVar = True
    lender = opt_operand_def(BufferType)
    at = prop_def(Index)
    result = result_def(BufferType)

    @property
    def end(self) -> Expr:
        return self.at.data + aligned_bytes(layout_of(self.result))

    def verify_(self) -> None:
        require(not escapes(self.result), "a placed buffer can't be returned, aliased or given to an extern")
        aligned = all(coefficient % ALIGNMENT == 0 for _, coefficient in self.at.data.terms)
        require(aligned and (self.at.data.constant or 0) >= 0, f"the offset must be a multiple of {ALIGNMENT}")


@irdl_op_definition
class FreeOp(Op):
    name = "host.free"
    HAS_EFFECT: ClassVar = True
    buffer = operand_def(BufferType)

    def verify_(self) -> None:
        require(isinstance(self.buffer, OpResult), "can't free an argument")


@irdl_op_definition
class LaunchOp(Invocation):
    name = "host.launch"
    HAS_EFFECT: ClassVar = True
    buffers = var_operand_def(BufferType)

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        callee, buffers = cls.parse_callee(parser)
        return cls.make(buffers, callee=callee)

    def print_body(self, printer: Printer) -> None:
        self.print_callee(printer)


@irdl_op_definition
class CopyOp(Op):
    name = "host.copy"
    HAS_EFFECT: ClassVar = True
    source = operand_def(BufferType)
    destination = operand_def(BufferType)

    def verify_(self) -> None:
        require_types([self.destination.type], [self.source.type], "the destination")


@irdl_op_definition
class LiteralOp(LiteralBase):
    """Read-only."""

    name = "host.literal"
    result = result_def(BufferType)


@irdl_op_definition
class ExternOp(ExternBase):
    name = "host.extern"
    inputs = var_operand_def(BufferType)
    outputs = var_result_def(BufferType)


@irdl_op_definition
class CollectiveOp(CollectiveBase):
    name = "host.collective"
    inputs = var_operand_def(BufferType)
    outputs = var_result_def(BufferType)


@irdl_op_definition
class WaitOp(WaitBase):
    name = "host.wait"
    inputs = var_operand_def(BufferType)
    result = result_def(BufferType)


@irdl_op_definition
class InspectOp(InspectBase):
    name = "host.inspect"
    input = operand_def(BufferType)


@irdl_op_definition
class ForeignOp(ForeignBase):
    name = "host.foreign"
    inputs = var_operand_def(BufferType)
    outputs = var_result_def(BufferType)


@irdl_op_definition
class SeedOp(SeedBase):
    name = "host.seed"
    result = result_def(BufferType)


@irdl_op_definition
class TransferOp(TransferBase):
    name = "host.transfer"
    input = operand_def(BufferType)
    result = result_def(BufferType)


@irdl_op_definition
class SynchronizeOp(Op):
    """Wait until the device has done all that it was given."""

    name = "host.synchronize"
    HAS_EFFECT: ClassVar = True


@irdl_op_definition
class CaptureOp(Op):
    """The launches and library calls from here to the next `host.replay` may be replayed as a CUDA graph."""

    name = "host.capture"
    HAS_EFFECT: ClassVar = True

    def captured(self) -> list[Operation]:
        ops, op = list[Operation](), self.next_op
        while isinstance(op, LaunchOp | AllocOp | FreeOp) or (isinstance(op, ExternOp) and not op.binds.data):
            ops.append(op)
            op = op.next_op
        return ops

    def verify_(self) -> None:
        end = [self, *self.captured()][-1].next_op
        require(isinstance(end, ReplayOp), "expected only launches, externs, allocs and frees, and then a host.replay")


@irdl_op_definition
class ReplayOp(Op):
    name = "host.replay"
    HAS_EFFECT: ClassVar = True

    def verify_(self) -> None:
        op = self.prev_op
        while isinstance(op, LaunchOp | ExternOp | AllocOp | FreeOp):
            op = op.prev_op
        require(isinstance(op, CaptureOp), "expected a host.capture before it")


@irdl_op_definition
class ItemOp(ItemBase):
    name = "host.item"
    input = operand_def(BufferType)


class ControlOp(ControlBase):
    inputs = var_operand_def(BufferType)
    outputs = var_result_def(BufferType)


@irdl_op_definition
class CallOp(CallBase, ControlOp):
    name = "host.call"


@irdl_op_definition
class PrepareOp(PrepareBase, ControlOp):
    name = "host.prepare"


@irdl_op_definition
class CondOp(CondBase, ControlOp):
    name = "host.cond"


@irdl_op_definition
class WhileOp(WhileBase, ControlOp):
    name = "host.while"


@irdl_op_definition
class ForOp(ForBase, ControlOp):
    name = "host.for"


@irdl_op_definition
class AliasOp(AliasBase):
    name = "host.alias"
    input = operand_def(BufferType)
    result = result_def(BufferType)


def aligned_bytes(layout: Layout) -> Expr:
    """The room that a buffer takes in the arena. No atom in it is negative, so that such sizes compare term by term."""
    elements = layout.span if layout.dense_order is not None else maximum(layout.span, 0)
    units = (elements * layout.dtype.size).ceildiv(ALIGNMENT)
    signed = any(Ranges().interval(Expr.of(atom))[0] < 0 for atom in units.atoms())
    return (maximum(units, 0) if signed else units) * ALIGNMENT


def arena_bounds(main: Block) -> set[Expr]:
    """Where each placed buffer ends. The arena is as large as the largest."""
    limits = size_limits(main)
    return {at_most(op.end, limits) for op in main.ops if isinstance(op, PlaceOp) and not op.operands}


def is_bounded_item(op: Operation) -> TypeGuard[ItemOp]:
    """Any later launch may read such a size from its buffer, which must therefore last to the end."""
    return isinstance(op, ItemOp) and op.most.data != 0


def owner_of(buffer: SSAValue) -> SSAValue:
    """The lender of a buffer that has one, and otherwise the buffer itself."""
    return buffer.owner.operands[0] if isinstance(buffer.owner, PlaceOp) and buffer.owner.operands else buffer


def escapes(buffer: SSAValue) -> bool:
    """Whether code outside the program sees a buffer."""
    return any(isinstance(use.operation, ReturnOp | LibraryCall | AliasBase) for use in buffer.uses)


Host = Dialect(
    "host",
    [
        RequireOp,
        SizeOp,
        AllocOp,
        PlaceOp,
        FreeOp,
        LaunchOp,
        CopyOp,
        LiteralOp,
        ExternOp,
        CollectiveOp,
        WaitOp,
        InspectOp,
        ForeignOp,
        SeedOp,
        TransferOp,
        ItemOp,
        CallOp,
        PrepareOp,
        CondOp,
        WhileOp,
        ForOp,
        SynchronizeOp,
        CaptureOp,
        ReplayOp,
        AliasOp,
    ],
    [BufferType],
)
