"""Ops that mean the same in the `graph` and `host` dialects: data that enters or leaves the compiled code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block
from xdsl.irdl import prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.errors import describe, position_of
from toroid.dialects.core.extern import CallTemplate
from toroid.dialects.core.fields import Bytes, Index, Int, Names, Text
from toroid.dialects.core.op import Op, parse_result_types, print_result_types, require, require_types
from toroid.dialects.core.types import Layout, layout_of
from toroid.dialects.index import Expr
from toroid.dialects.index.extents import is_boundable, largest


class LiteralBase(Op):
    """A tensor whose elements are in the IR. With a `key`, its text has that and a file in their place."""

    UNLABELLED: ClassVar = "elements"
    DEFAULTS: ClassVar[Mapping[str, Any]] = {"key": "", "file": ""}
    elements = prop_def(Bytes)
    key = prop_def(Text)
    file = prop_def(Text)

    @classmethod
    def parse_body(cls, parser: Parser) -> Self:
        if not parser.parse_optional_keyword("weight"):
            return super().parse_body(parser)
        key, file = (
            parser.parse_str_literal(),
            parser.parse_str_literal() if parser.parse_optional_keyword("in") else "",
        )
        return cls.make([], parse_result_types(parser), elements=b"", key=key, file=file)

    def print_body(self, printer: Printer) -> None:
        if not self.key.data:
            super().print_body(printer)
            return
        printer.print_string(f" weight {self.key.short()}" + f" in {self.file.short()}" * bool(self.file.data))
        print_result_types(printer, self)

    def verify_(self) -> None:
        layout = layout_of(self.results[0])
        require(layout.is_contiguous and layout.count.constant is not None, "must be contiguous, of fixed size")
        expected, found = layout.count.offset * layout.dtype.size, len(self.elements.data)
        require(found == expected, f"expected {expected} bytes, found {found}")
        require(layout.dtype is not DType.BOOL or set(self.elements.data) <= {0, 1}, "a bool is 00 or 01")


class LibraryCall(Op):
    """An op that runs between kernels, outside compiled code. Each result has memory of its own, laid out as its type.

    It may define sizes for the rest of `main`. Each name in `binds` then stands alone as a dimension of a result.
    """

    DEFAULTS: ClassVar[Mapping[str, Any]] = {"binds": ()}
    binds = prop_def(Names)

    def defines(self) -> Iterable[str]:
        return self.binds.data

    def bound_dimensions(self) -> dict[str, tuple[int, int]]:
        """For each name that it binds, a result and a dimension."""
        dims = ((size.name, (x.index, dim)) for x in self.results for dim, size in enumerate(layout_of(x).shape))
        return {name: place for name, place in dims if name is not None and name in self.binds.data}

    def verify_(self) -> None:
        require(
            set(self.binds.data) == set(self.bound_dimensions()), "a size that it binds must be a result's dimension"
        )


class ItemBase(LibraryCall):
    """Read a size out of a tensor: `graph.item %count binds [n]`. A negative value is an error.

    With `most`, the value is clamped between zero and that instead. Memory can then be planned before it is known.
    """

    HAS_EFFECT: ClassVar = True
    DEFAULTS: ClassVar = {"binds": (), "most": 0}
    most = prop_def(Int)

    def verify_(self) -> None:
        require(self.most.data >= 0, "most can't be negative")
        require(layout_of(self.operands[0]) == Layout.of(DType.I64, ()), "the operand must be i64[]")
        require(len(self.binds.data) == 1, "expected exactly one name to bind")


def size_limits(main: Block) -> dict[str, Expr]:
    """The sizes that depend on data but have a bound, and the number that each lies below."""
    return {op.binds.data[0]: Expr.of(op.most.data + 1) for op in main.ops if isinstance(op, ItemBase) and op.most.data}


def at_most(size: Expr, limits: Mapping[str, Expr]) -> Expr:
    """With those sizes at their worst, where that can be told."""
    return largest(size, limits) if size.names & limits.keys() and is_boundable(size, limits.keys()) else size


class ExternBase(LibraryCall):
    """A call of an ATen operator. Its operands have the strides that their types give."""

    UNLABELLED: ClassVar = "call"
    HAS_EFFECT: ClassVar = True
    call = prop_def(Text)

    @property
    def template(self) -> CallTemplate:
        return CallTemplate.parse(self.call.data)

    def exprs(self) -> Iterator[Expr]:
        return map(Expr.of, sorted(self.template.sizes))

    def verify_(self) -> None:
        super().verify_()
        require(self.template.operand_count <= len(self.operands), "the call names an operand that is missing")


class CollectiveBase(ExternBase):
    """Start one of PyTorch's functional collectives. Its results are in flight: each has one use, which is a `wait`."""

    def verify_(self) -> None:
        super().verify_()
        for result in self.results:
            waits = [use.operation for use in result.uses if use.operation.name != "host.free"]
            waited = len(waits) == 1 and isinstance(waits[0], WaitBase)
            require(waited and list(waits[0].operands) == [result, *self.operands], "each result needs its own wait")


class WaitBase(LibraryCall):
    """The result of a collective, once it is complete. The collective's operands follow, to keep them unchanged."""

    HAS_EFFECT: ClassVar = True

    def verify_(self) -> None:
        super().verify_()
        require(self.operands and isinstance(self.operands[0].owner, CollectiveBase), "expected a collective's result")
        require_types(self.result_types, self.operand_types[:1], "the result")


class InspectBase(LibraryCall):
    """Look at a tensor as the program runs. The flags are `print`, and `nan` to fail on one. A `folder` gets a copy."""

    UNLABELLED: ClassVar = "label"
    HAS_EFFECT: ClassVar = True
    DEFAULTS: ClassVar = {"flags": (), "folder": "", "binds": ()}
    label = prop_def(Text)
    flags = prop_def(Names)
    folder = prop_def(Text)

    def description(self) -> str:
        position = position_of(self)
        return f"{self.label.data}: {layout_of(self.operands[0])}" + (f" (at {describe(position)})" if position else "")

    def verify_(self) -> None:
        super().verify_()
        require({*self.flags.data} <= {"nan", "print"}, "the flags are nan and print")


class SeedBase(LibraryCall):
    """A new random key for `elem.philox` on every call, from PyTorch's generator for the program's device."""

    HAS_EFFECT: ClassVar = True

    def verify_(self) -> None:
        super().verify_()
        require(layout_of(self.results[0]) == Layout.of(DType.I64, ()), "the result must be i64[]")


class TransferBase(LibraryCall):
    """A copy on the device of the result's type.

    It is in page-locked memory if the flags have `pinned`. With `non_blocking`, the host does not wait for it.
    """

    DEFAULTS: ClassVar = {"flags": (), "binds": ()}
    flags = prop_def(Names)

    def verify_(self) -> None:
        source, result = layout_of(self.operands[0]), layout_of(self.results[0])
        super().verify_()
        require((source.dtype, source.shape) == (result.dtype, result.shape), "a transfer keeps the type and the shape")
        require(not result.overlaps, "the result's elements can't overlap")
        require({*self.flags.data} <= {"pinned", "non_blocking"}, "the flags are pinned and non_blocking")


class AliasBase(Op):
    """A result of the function that shares memory with `input`, from `offset` elements after its first."""

    offset = prop_def(Index)

    def verify_(self) -> None:
        source, result = layout_of(self.operands[0]), layout_of(self.results[0])
        require(result.dtype is source.dtype, "an alias keeps the element type")
        require(result.device == source.device, "an alias keeps the device")
        returned = all(isinstance(use.operation, ReturnOp) for use in self.results[0].uses)
        require(returned, "an alias can only be returned")
        require(not isinstance(self.operands[0].owner, AliasBase), "can't alias an alias")
