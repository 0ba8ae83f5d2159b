"""Call compiled code: allocate the results, run each stage, and run the extern ops between stages."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from toroid.backends.llvm import arena, compiler
from toroid.backends.llvm.kernel import Status, scratch_layout
from toroid.backends.llvm.program import ENTRY_SYMBOL, FRAME_HEADER, STATUS_COUNT, HostProgram, print_module
from toroid.backends.llvm.threads import parallel_for
from toroid.backends.runtime.arrays import Arrays, Dims
from toroid.backends.runtime.library import Call, library_calls
from toroid.backends.runtime.literals import literal_array
from toroid.backends.runtime.signature import Sizes, check_requirements
from toroid.dialects import host
from toroid.dialects.boundary import LibraryCall
from toroid.dialects.dtypes import DType
from toroid.dialects.errors import bounds_error, division_error
from toroid.dialects.target import Target
from toroid.dialects.types import layout_of

_UNKNOWN = -1
"""Stands for a size that no op has bound yet."""

_Main = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64)


@dataclass(frozen=True)
class _Stage:
    """A `Stage` for one set of sizes, with slots in place of values."""

    allocations: list[tuple[int, DType, Dims, Dims]]
    addressed: list[int]
    """The slots that native code reads for the first time."""
    runs_native_code: bool
    extern: tuple[Call, list[int], list[int]] | None
    frees: list[int]


@dataclass(frozen=True)
class _Sized:
    """All that follows from the sizes alone. It is made anew whenever an op binds more of them."""

    arena_bytes: int
    scratch_bytes: int
    stages: list[_Stage]
    returned_sizes: list[tuple[int, int]]
    aliases: list[tuple[int, int, int, Dims, Dims]]


class NativeExecutable:
    def __init__(self, module: ModuleOp, target: Target) -> None:
        program = HostProgram(module)
        self._library = compiler.load(compiler.to_object(print_module(program, target), target), [ENTRY_SYMBOL])
        self._main = _Main(self._library[ENTRY_SYMBOL])
        self._launches = program.launches
        self._size_names = program.entry.sizes
        self._pack = struct.Struct(f"{len(FRAME_HEADER) + len(self._size_names) + len(program.framed)}q").pack
        layout = _SlotLayout(program, library_calls(program.entry, partial(NativeExecutable, target=target)))
        self._sized = lru_cache(maxsize=64)(layout.sized)
        self._literals = [(layout.slots[op.result], literal_array(op)) for op in layout.ops(host.LiteralOp)]
        self._empty_slots = [None] * (len(layout.slots) - len(program.entry.block.args))
        self._frame_words = len(program.framed)
        overwrites = program.entry.overwrites
        self._results = [layout.slots[v] for at, v in enumerate(program.entry.returns.operands) if at not in overwrites]

    def run(self, arrays: Arrays, arguments: Sequence[Any], sizes: Sizes) -> list[Any]:
        sizes = dict(sizes)
        numbers = tuple([sizes.get(name, _UNKNOWN) for name in self._size_names])
        sized = self._sized(numbers)
        slots = [*arguments, *self._empty_slots]
        for slot, literal in self._literals:
            slots[slot] = arrays.from_numpy(literal)
        function, threads = parallel_for()
        borrowed = [arena.borrow(sized.arena_bytes + threads * sized.scratch_bytes)]
        start, addresses = borrowed[0].address, list[int]()
        header = [function, threads, start + sized.arena_bytes, sized.scratch_bytes, start]
        try:
            for number in range(len(sized.stages)):
                stage = sized.stages[number]
                for slot, dtype, shape, strides in stage.allocations:
                    slots[slot] = arrays.empty(dtype, shape, strides)
                if stage.runs_native_code:
                    addresses += map(arrays.address, map(slots.__getitem__, stage.addressed))
                    frame = self._pack(*header, *numbers, *addresses, *[0] * (self._frame_words - len(addresses)))
                    if status := self._main(frame, number):
                        raise self._failure(status)
                if stage.extern is not None:
                    (call, operands, results), known = stage.extern, len(sizes)
                    for slot, result in zip(results, call(arrays, [slots[at] for at in operands], sizes), strict=True):
                        slots[slot] = result
                    if len(sizes) > known:
                        sized = self._sized(numbers := tuple([sizes.get(name, _UNKNOWN) for name in self._size_names]))
                        if sized.scratch_bytes > header[3]:
                            borrowed.append(arena.borrow(threads * sized.scratch_bytes))
                            header[2:4] = borrowed[-1].address, sized.scratch_bytes
                for slot in stage.frees:
                    slots[slot] = None
        finally:
            for memory in borrowed:
                arena.give_back(memory)
        for slot, size in sized.returned_sizes:
            slots[slot] = size
        for slot, root, offset, shape, strides in sized.aliases:
            slots[slot] = arrays.alias(slots[root], offset, shape, strides)
        return [slots[slot] for slot in self._results]

    def _failure(self, status: int) -> Exception:
        launch, kind = divmod(status, STATUS_COUNT)
        return (bounds_error if kind == Status.OUT_OF_BOUNDS else division_error)(self._launches[launch])


class _SlotLayout:
    """Numbers the values of `main`: a call keeps its arrays in a list."""

    def __init__(self, program: HostProgram, externs: Mapping[LibraryCall, Call]) -> None:
        self.program = program
        block = program.entry.block
        results = [r for op in block.ops if not isinstance(op, host.PlaceOp) for r in op.results]
        self.slots: dict[SSAValue, int] = {value: at for at, value in enumerate([*block.args, *results])}
        self.externs = externs
        self.arena_bounds = host.arena_bounds(block)
        self.scratch_sizes = {scratch_layout(function)[1] for function in program.kernels.values()}

    def ops(self, kind: type[Any]) -> list[Any]:
        return [op for op in self.program.entry.block.ops if isinstance(op, kind)]

    def sized(self, numbers: tuple[int, ...]) -> _Sized:
        sizes, slots = dict(zip(self.program.entry.sizes, numbers, strict=True)), self.slots
        unknown = {name for name, size in sizes.items() if size == _UNKNOWN}
        sizes.update(dict.fromkeys(unknown, 0))

        def numbered(values: Iterable[SSAValue]) -> list[int]:
            return [slots[value] for value in values if value in slots]

        for op in self.ops(host.RequireOp):
            check_requirements(op, [each for each in op.conditions.data if unknown.isdisjoint(each.names)], sizes)
        stages, addressed = [], set[SSAValue]()
        for stage in self.program.stages:
            owners = (host.owner_of(x) for op in stage.native for x in op.operands)
            touched = dict.fromkeys(x for x in owners if x in slots and x not in addressed)
            addressed.update(touched)
            op = stage.extern
            stages.append(
                _Stage(
                    [(slots[x], layout_of(x).dtype, *layout_of(x).evaluate(sizes)) for x in stage.allocations],
                    numbered(touched),
                    bool(stage.native),
                    None if op is None else (self.externs[op], numbered(op.operands), numbered(op.results)),
                    numbered(stage.frees),
                )
            )
        return _Sized(
            max((end.evaluate(sizes) for end in self.arena_bounds), default=0),
            max((size.evaluate(sizes) for size in self.scratch_sizes), default=0),
            stages,
            [(slots[op.result], op.result.type.data.evaluate(sizes)) for op in self.ops(host.SizeOp)],
            [
                (
                    slots[op.result],
                    slots[op.input],
                    op.offset.data.evaluate(sizes),
                    *layout_of(op.result).evaluate(sizes),
                )
                for op in self.ops(host.AliasOp)
            ],
        )
