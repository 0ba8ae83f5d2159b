"""Copy a buffer in a host program, from one layout to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from toroid.backends.llvm.printing.function import Function
from toroid.backends.llvm.printing.indices import Row
from toroid.dialects.core.types import Layout
from toroid.dialects.index import ONE


@dataclass(frozen=True)
class View:
    address: str
    layout: Layout


def print_copy(function: Function, row: Row, source: View, destination: View, helpers: dict[str, str]) -> None:
    """Elements that adjoin on both sides move together. `helpers` gets the function for the loops round those runs."""
    layout, size = destination.layout, destination.layout.dtype.size
    order = layout.dense_order or range(len(layout.shape))
    dims = [(layout.shape[d], source.layout.strides[d], layout.strides[d]) for d in order if layout.shape[d] != 1]
    run = ONE
    while dims and dims[-1][1] == dims[-1][2] == run:
        run *= dims.pop()[0]
    if not dims:
        length = row.scalar(run * size)
        function.do(f"call void @move(ptr %frame, ptr {destination.address}, ptr {source.address}, i64 {length})")
        return
    fixed = size if run == 1 else 0
    if (symbol := f"@copy.{len(dims)}.{fixed}") not in helpers:
        helpers[symbol] = _strided_copy(symbol, len(dims), fixed, helpers)
    numbers = [run * size, *(x for count, read, written in dims for x in (count, read * size, written * size))]
    words = "".join(f", i64 {row.scalar(number)}" for number in numbers)
    function.do(f"call void {symbol}(ptr {destination.address}, ptr {source.address}{words})")


def _strided_copy(symbol: str, rank: int, fixed: int, declarations: dict[str, str]) -> str:
    """Apart from `main`, which is not optimised. A run of a `fixed` number of bytes becomes a load and a store."""
    function = Function(declarations)

    def copy(dim: int, destination: str, source: str) -> Sequence[str]:
        if dim == rank:
            passed = f"ptr {destination}, ptr {source}, i64 {fixed or '%run'}, i1 false"
            function.do(f"call void @llvm.memmove.p0.p0.i64({passed})")
            return ()

        def body(counter: str, _: list[str]) -> Sequence[str]:
            written, read = (function.value(f"mul i64 {counter}, %{side}{dim}") for side in ("written", "read"))
            return copy(dim + 1, function.offset(destination, written), function.offset(source, read))

        return function.loop("0", f"%count{dim}", (), body)

    copy(0, "%destination", "%source")
    function.do("ret void")
    dims = "".join(f", i64 %count{dim}, i64 %read{dim}, i64 %written{dim}" for dim in range(rank))
    return function.text(f"internal void {symbol}(ptr %destination, ptr %source, i64 %run{dims}) nounwind noinline")
