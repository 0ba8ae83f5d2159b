"""Ops that mean the same in the `graph` and `host` dialects: data that enters or leaves the compiled code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from xdsl.dialects.func import ReturnOp
from xdsl.irdl import prop_def

from toroid.dialects.dtypes import DType
from toroid.dialects.extern import CallTemplate
from toroid.dialects.fields import Bytes, Index, Names, Text
from toroid.dialects.index import Expr
from toroid.dialects.op import Op, require
from toroid.dialects.types import Layout, layout_of


class LiteralBase(Op):
    """A tensor whose elements are in the IR."""

    UNLABELLED: ClassVar = "elements"
    elements = prop_def(Bytes)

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
    """Read a size out of a tensor: `graph.item %count binds [n]`. A negative value is an error."""

    HAS_EFFECT: ClassVar = True

    def verify_(self) -> None:
        require(layout_of(self.operands[0]) == Layout.of(DType.I64, ()), "the operand must be i64[]")
        require(len(self.binds.data) == 1, "expected exactly one name to bind")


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
