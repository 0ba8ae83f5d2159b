"""Check the arguments of a call against `main`, and bind the size symbols."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from toroid.backends.runtime.arrays import Arrays, Description, same_strides
from toroid.dialects.core.boundary import ExternBase, LibraryCall
from toroid.dialects.core.entry import Entry, defining_exprs
from toroid.dialects.core.errors import CompileError, size_error
from toroid.dialects.core.op import Op
from toroid.dialects.core.syntax import format_condition, joined
from toroid.dialects.core.types import DEVICE_NAME, Layout, SizeType, layout_of
from toroid.dialects.elem import AsmOp
from toroid.dialects.index import Expr
from toroid.dialects.kernel import ForeignBase

Sizes = Mapping[str, int]


class HandedOver(list[Any]):
    """Arguments that the callee may take out of the list, so that each is freed after its last use."""


BoundCall = Callable[[Sequence[Any]], list[Any]]


class Executable(ABC):
    @abstractmethod
    def run(self, arrays: Arrays, arguments: Sequence[Any], sizes: Sizes) -> list[Any]:
        """Takes arguments that match the signature exactly. Gives the results that overwrite no argument."""

    def bound(self, arrays: Arrays, sizes: Sizes) -> BoundCall:
        """The same, for many calls with these sizes."""
        return lambda arguments: self.run(arrays, arguments, sizes)


class Bound(NamedTuple):
    arguments: list[Any]
    """Those given, or copies with the strides that the program expects."""
    sizes: Sizes


class Signature:
    def __init__(self, entry: Entry, device_kinds: Sequence[str] = ("cpu",)) -> None:
        """`device_kinds` are those that the program can run on."""
        self._device, self._device_kinds = entry.device, device_kinds
        arguments = entry.block.args
        self.names = [f"argument {x.index}" + (f" (%{x.name_hint})" if x.name_hint else "") for x in arguments]
        self.layouts = [None if isinstance(x.type, SizeType) else layout_of(x) for x in arguments]
        self.overwritten = sorted(entry.overwrites.values())
        self.donated = [x.index for x in arguments if x in entry.donated and not isinstance(x.type, SizeType)]
        self._anywhere = {x.index for x in arguments if _may_lie_anywhere(x)}
        self._exprs = [defining_exprs(x.type) for x in arguments]
        self._sources = entry.size_sources

    def measure(self, arguments: Sequence[Any]) -> Sizes:
        """The sizes, from integers and torch tensors that someone else has checked."""
        sizes = {}
        for name, (position, at) in self._sources.items():
            argument = arguments[position]
            sizes[name] = argument if self.layouts[position] is None else (*argument.shape, *argument.stride())[at]
        return sizes

    def bind(self, arrays: Arrays, arguments: Sequence[Any]) -> Bound:
        if len(arguments) != len(self.names):
            missing = f"; {self.names[len(arguments)]} is missing" if len(arguments) < len(self.names) else ""
            raise TypeError(f"expected {len(self.names)} arguments, got {len(arguments)}{missing}")
        given = [
            np.asarray(x) if isinstance(x, np.generic) and layout else x
            for x, layout in zip(arguments, self.layouts, strict=True)
        ]
        found = [self._describe(arrays, position, argument) for position, argument in enumerate(given)]
        self._check_devices(found)
        sizes = {name: _measurements(found[position])[at] for name, (position, at) in self._sources.items()}
        sharing = _sharing(arrays, given, self.layouts, self.overwritten)
        for position, (description, layout) in enumerate(zip(found, self.layouts, strict=True)):
            expected = self._exprs[position][: len(description.shape)]
            if tuple(size.evaluate(sizes) for size in expected) != description.shape:
                raise ValueError(self._mismatch(position, expected, description, sizes))
            if layout is not None:
                given[position] = self._conformed(arrays, position, given, description, sizes, sharing[position])
        return Bound(given, sizes)

    def _describe(self, arrays: Arrays, position: int, argument: Any) -> Description:
        name, layout = self.names[position], self.layouts[position]
        if layout is None:
            try:
                size = operator.index(argument)
            except TypeError:
                raise TypeError(f"{name}: expected an integer, got {type(argument).__name__}") from None
            if not 0 <= size < 1 << 63:
                raise ValueError(f"{name}: a size must lie between 0 and 2**63, got {size}")
            return Description("size", (size,), ())
        if not isinstance(argument, arrays.array_type):
            raise TypeError(f"{name}: expected a {arrays.noun}, got {type(argument).__name__}")
        description = arrays.describe(argument)
        if not DEVICE_NAME.fullmatch(description.device):
            raise ValueError(
                f"{name}: expected a tensor on the {self._device_kinds[0]}, got one on {description.device}"
            )
        if description.dtype is not layout.dtype:
            raise TypeError(f"{name}: expected the dtype {layout.dtype}, got {description.dtype}")
        if len(description.shape) != len(layout.shape):
            raise ValueError(self._mismatch(position, layout.shape, description, {}))
        return description

    def _check_devices(self, found: Sequence[Description]) -> None:
        own = self._device
        for position, (name, description) in enumerate(zip(self.names, found, strict=True)):
            if position in self._anywhere:
                continue
            if own is None and description.device.partition(":")[0] in self._device_kinds:
                own = description.device
            if description.device != own:
                where = own or " or the ".join(self._device_kinds)
                raise ValueError(f"{name}: expected a tensor on the {where}, got one on {description.device}")

    def _mismatch(self, position: int, expected: Sequence[Expr], found: Description, sizes: Sizes) -> str:
        known = joined(f"{name} = {sizes[name]}" for name in sizes if any(name in size.names for size in expected))
        what = "size" if self.layouts[position] is None else "shape"
        where = f" where {known}" if known else ""
        return f"{self.names[position]}: expected the {what} [{joined(expected)}]{where}, got [{joined(found.shape)}]"

    def _conformed(
        self, arrays: Arrays, position: int, given: list[Any], found: Description, sizes: Sizes, shared: Sequence[int]
    ) -> Any:
        """`shared` are the overwritten arguments whose memory this one's may meet."""
        argument, layout = given[position], self.layouts[position]
        assert layout is not None
        shape, strides = layout.evaluate(sizes)
        overlapping = Layout.of(layout.dtype, shape, found.strides).overlaps if position in self.overwritten else False
        if position in self.overwritten and (overlapping or not arrays.footprint(argument).flags.writeable):
            raise ValueError(
                f"{self.names[position]}: the program writes to it, but it is read-only or overlaps itself"
            )
        for other in shared if position in self.overwritten else ():
            if np.shares_memory(*map(arrays.footprint, (argument, given[other]))):
                raise ValueError(f"{self.names[position]} and {self.names[other]} are both written, but share memory")
        if position in self.donated and not arrays.footprint(argument).flags.writeable:
            return arrays.laid_out(argument, layout.dtype, shape, strides)
        if same_strides(shape, found.strides, strides) and (position in self.overwritten or not shared):
            return argument
        if min(strides, default=0) < 0 or Layout.of(layout.dtype, shape, strides).overlaps:
            raise ValueError(f"{self.names[position]}: expected the strides [{joined(strides)}], got {found.strides}")
        return arrays.laid_out(argument, layout.dtype, shape, strides)


def _may_lie_anywhere(argument: SSAValue) -> bool:
    """A library alone sees the tensors of other devices. It also keeps attention's seeds where it likes."""
    if isinstance(argument.type, SizeType) or layout_of(argument).device:
        return True
    users = [use.operation for use in argument.uses]
    is_attention = (isinstance(op, ExternBase) and "attention_backward" in op.template.name for op in users)
    return not layout_of(argument).shape and bool(users) and all(is_attention)


def _measurements(found: Description) -> tuple[int, ...]:
    if found.strides is not None:
        return (*found.shape, *found.strides)
    return (*found.shape, *(int(np.prod(found.shape[dim + 1 :])) for dim in range(len(found.shape))))


def _sharing(
    arrays: Arrays, given: Sequence[Any], layouts: Sequence[Layout | None], written: Sequence[int]
) -> dict[int, list[int]]:
    """For each argument, the written ones whose range of addresses meets its own."""
    sharing: dict[int, list[int]] = defaultdict(list)
    footprints = ((at, arrays.footprint(given[at])) for at, layout in enumerate(layouts) if written and layout)
    reaching: list[tuple[int, int]] = []
    for (start, stop), at in sorted((byte_bounds(each), at) for at, each in footprints if each.size):
        reaching = [(end, other) for end, other in reaching if end > start]
        for _, other in reaching:
            sharing[at] += [other] * (other in written)
            sharing[other] += [at] * (at in written)
        reaching.append((stop, at))
    return sharing


def check_requirements(op: Op, conditions: Sequence[Expr], sizes: Sizes) -> None:
    for condition in conditions:
        if condition.evaluate(sizes) < 0:
            known = joined(f"{name} = {sizes[name]}" for name in sorted(condition.names))
            raise size_error(op, format_condition(condition), f"the arguments give {known}")


def check_runs_on_cpu(module: ModuleOp) -> None:
    entry = Entry(module)
    if entry.device not in (None, "cpu"):
        raise CompileError(f'a program on {entry.device} needs target="triton"', entry.func)
    for op in module.walk():
        if isinstance(op, ForeignBase):
            raise CompileError(f'{op.name}: a Triton kernel needs target="triton"', op)
        if isinstance(op, AsmOp):
            raise CompileError(f"{op.name}: inline assembly runs only on a GPU", op)
        if isinstance(op, LibraryCall) and any(layout_of(x).device not in ("", "cpu") for x in op.results):
            raise CompileError(f'{op.name}: a result that is not on the CPU needs target="triton"', op)
