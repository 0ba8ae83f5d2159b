"""Print a whole module as LLVM: its kernels, and the host program that launches them.

    i64 @toroid_main(ptr %frame, i64 %first, i64 %last)

It runs the steps, which are launches and copies, from `first` up to `last`. Extern calls cut them into stages, and the
caller runs those calls in between. The frame is an array of words: the `FRAME_HEADER`, then the sizes of `main`,
then the address of each buffer that is not in the arena. The result is zero, or a `Status` plus `STATUS_COUNT` times
the number of the step that failed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from toroid.backends.llvm.printing.function import Function
from toroid.backends.llvm.printing.indices import Row, Tile
from toroid.backends.llvm.printing.kernel import Status, print_kernel, scratch_layout, symbol_of
from toroid.backends.llvm.printing.memory import ZEROS
from toroid.backends.llvm.printing.vectors import Vectors
from toroid.backends.runtime.signature import check_runs_on_cpu
from toroid.dialects import host, kernel
from toroid.dialects.core.boundary import LibraryCall, at_most
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.fields import count
from toroid.dialects.core.machines import Target
from toroid.dialects.core.op import Op
from toroid.dialects.core.types import BufferType, TensorType, layout_of, names_in
from toroid.dialects.graph import is_aliased
from toroid.dialects.host.memory_plan import MemoryPlan
from toroid.dialects.index import Expr, Ranges

ENTRY_SYMBOL = "toroid_main"
FRAME_HEADER = ("parallel_for", "threads", "scratch", "scratch_bytes", "arena")
"""`launch.ll` reads the first four."""
STATUS_COUNT = len(Status)

_WORTH_FREEING = 1 << 20
"""Native code returns once arguments of so many bytes are dead, so that the caller can let go of them."""


@dataclass
class Stage:
    """The caller allocates, native code runs, and then the caller runs an extern op."""

    allocations: list[SSAValue] = field(default_factory=list)
    native: list[Operation] = field(default_factory=list)
    extern: LibraryCall | None = None
    frees: list[SSAValue] = field(default_factory=list)
    """The buffers that are dead after all that."""


class HostProgram:
    def __init__(self, module: ModuleOp) -> None:
        check_runs_on_cpu(module)
        self.entry = Entry(module)
        self.kernels = kernel.kernels_of(module)
        self.scratch_sizes = {at_most(scratch_layout(each)[1], self.entry.limits) for each in self.kernels.values()}
        self.native_sizes = {
            name: op.input
            for name, op in self.entry.binders.items()
            if isinstance(op, host.ItemOp) and self._is_for_kernels_alone(name, op)
        }
        """The sizes that each launch reads from a buffer, so that the caller never needs them."""
        self.stages = [Stage()]
        block, plan = self.entry.block, MemoryPlan(self.entry)
        last_uses, spent_bytes = _last_uses(self.entry), 0
        for op in block.ops:
            if op.dialect_name() not in ("host", "func") or any(isinstance(t, TensorType) for t in op.operand_types):
                raise CompileError(f"{op.name} must be lowered before code is generated: run the cpu pipeline", op)
            self._add_to_stage(op)
            self.stages[-1].frees += (spent := last_uses.get(op, []))
            if (spent_bytes := spent_bytes + sum(map(plan.bytes_of, spent))) >= _WORTH_FREEING:
                self.stages.append(Stage())
                spent_bytes = 0
        self.steps = [op for stage in self.stages for op in stage.native]
        self.launches = [op for op in self.steps if isinstance(op, host.LaunchOp)]
        touched = (host.owner_of(x) for stage in self.stages for op in stage.native for x in op.operands)
        self.framed = [buffer for buffer in dict.fromkeys(touched) if not isinstance(buffer.owner, host.PlaceOp)]
        """The buffers whose addresses are in the frame."""

    def _is_for_kernels_alone(self, name: str, item: host.ItemOp) -> bool:
        users, ranges = [use.operation for use in item.input.uses], Ranges().inside(self.entry.limits.items())
        is_kept = len(users) == 2 and any(isinstance(x, host.LaunchOp) and x.is_before_in_block(item) for x in users)
        if not item.most.data or not is_kept or any(name in size.names for size in self.scratch_sizes):
            return False

        def always_holds(condition: Expr) -> bool:
            can_count = condition.names == {name} and item.most.data <= 1 << 12
            values = (condition.evaluate({name: size}) for size in range(item.most.data + 1))
            return ranges.proves(condition) or (can_count and min(values) >= 0)

        for op in self.entry.block.ops:
            exprs = [x for x in op.exprs() if name in x.names] if isinstance(op, Op) and op is not item else []
            is_sized = any(name in names_in(each) for each in (*op.operand_types, *op.result_types))
            if exprs and not (isinstance(op, host.RequireOp) and all(map(always_holds, exprs))):
                return False
            if is_sized and not isinstance(op, host.PlaceOp | host.LaunchOp | host.FreeOp):
                return False
        return True

    def _add_to_stage(self, op: Operation) -> None:
        if isinstance(op, host.ItemOp) and op.binds.data[0] in self.native_sizes:
            return
        if isinstance(op, host.FreeOp):
            self.stages[-1].frees.append(op.buffer)
        elif isinstance(op, host.AllocOp | host.LaunchOp | host.CopyOp | LibraryCall):
            if self.stages[-1].extern is not None:
                self.stages.append(Stage())
            if isinstance(op, LibraryCall):
                self.stages[-1].extern = op
            elif isinstance(op, host.AllocOp):
                self.stages[-1].allocations.append(op.result)
            else:
                self.stages[-1].native.append(op)


def _last_uses(entry: Entry) -> dict[Operation, list[SSAValue]]:
    """The arguments that each op is the last to need, in a program whose caller gives some of them away."""
    last = {host.owner_of(x): op for op in entry.block.ops if not isinstance(op, host.FreeOp) for x in op.operands}
    holders = (op.input for op in entry.block.ops if host.is_bounded_item(op))
    last |= dict.fromkeys(map(host.owner_of, holders), entry.returns)
    spent = defaultdict[Operation, list[SSAValue]](list)
    for x in entry.block.args if entry.donated else ():
        if x in last and isinstance(x.type, BufferType) and not is_aliased(x) and last[x] is not entry.returns:
            spent[last[x]].append(x)
    return spent


def print_module(program: HostProgram, target: Target, symbol: str = ENTRY_SYMBOL) -> str:
    (text,) = print_parts(program, target, symbol, None)
    return text


def print_parts(program: HostProgram, target: Target, symbol: str, part_length: int | None) -> Iterator[str]:
    """Modules of about so many characters, to be compiled apart and then linked. The last has `main`."""
    shared: dict[str, set[int]] = defaultdict(set)
    for launch in program.launches:
        buffers = list(launch.operands)
        shared[launch.callee.data].update(at for at, buffer in enumerate(buffers) if buffers.count(buffer) > 1)
    # The linker may put parts gigabytes apart. Only a symbol of default visibility is reached through a table.
    functions, declarations, linkage = list[str](), dict[str, str](), "internal" if part_length is None else "external"
    printed, elsewhere = list[str](), list[str]()
    for name, arguments in shared.items():
        functions.append(print_kernel(program.kernels[name], arguments, declarations, target, linkage))
        printed.append(name)
        if part_length is not None and sum(map(len, functions)) >= part_length:
            yield _module_text(functions, declarations, target)
            functions, declarations, elsewhere = [], {}, list(printed)
    functions += (f"declare i64 {symbol_of(name)}(ptr, i64, i64, ptr)" for name in elsewhere)
    functions.append(_HostPrinter(program, Function(declarations)).text(symbol))
    yield _module_text(
        [*functions, resources.files(__package__).joinpath("launch.ll").read_text()], declarations, target
    )


def _module_text(functions: Sequence[str], declarations: Mapping[str, str], target: Target) -> str:
    widths = " ".join(f'"{kind}-vector-width"="{8 * target.vector_bytes}"' for kind in ("prefer", "min-legal"))
    header, attributes = (
        f'target triple = "{target.triple}"\n{ZEROS}',
        f"attributes #0 = {{ nounwind noinline {widths} }}",
    )
    return "\n\n".join([header, *functions, "\n".join(declarations.values()), attributes]) + "\n"


class _HostPrinter:
    def __init__(self, program: HostProgram, function: Function) -> None:
        self.program, self.function = program, function
        self.sizes = {name: function_op.sizes() for name, function_op in program.kernels.items()}
        words = max((len(f.block.args) + len(self.sizes[name]) for name, f in program.kernels.items()), default=0)
        self.arguments = function.value(f"alloca [{words} x i64]")
        self.arena = self._word("ptr", FRAME_HEADER.index("arena"))
        self.given = {name: self._word("i64", len(FRAME_HEADER) + at) for at, name in enumerate(program.entry.sizes)}
        self.row = self._row(self.given)
        self.slots = {buffer: len(FRAME_HEADER) + len(self.given) + at for at, buffer in enumerate(program.framed)}
        self.numbers = {launch: at for at, launch in enumerate(program.steps)}

    def text(self, symbol: str) -> str:
        function, steps = self.function, self.program.steps
        cases = " ".join(f"i64 {at}, label %step{at}" for at in range(len(steps)))
        function.do(f"switch i64 %first, label %step{len(steps)} [{cases}]")
        for at, op in enumerate(steps):
            function.start(f"step{at}")
            if isinstance(op, host.LaunchOp):
                self._launch(op)
            else:
                self._copy(op.operands[0], op.operands[1])
            is_last = function.value(f"icmp eq i64 %last, {at + 1}")
            function.do(f"br i1 {is_last}, label %step{len(steps)}, label %step{at + 1}")
        function.start(f"step{len(steps)}")
        function.do("ret i64 0")
        # It is all calls, so optimising it would cost time and gain none.
        return function.text(f"i64 @{symbol}(ptr %frame, i64 %first, i64 %last) nounwind noinline optnone")

    def _row(self, sizes: Mapping[str, str]) -> Row:
        vectors = Vectors(self.function)
        return Row(vectors, {name: Tile((), [vectors.term(text, DType.I64)]) for name, text in sizes.items()})

    def _read_size(self, name: str) -> str:
        size = self.function.value(f"load i64, ptr {self._address(self.program.native_sizes[name])}")
        for beyond, end in (("slt", 0), ("sgt", self.program.entry.limits[name].offset - 1)):
            is_beyond = self.function.value(f"icmp {beyond} i64 {size}, {end}")
            size = self.function.value(f"select i1 {is_beyond}, i64 {end}, i64 {size}")
        return size

    def _word(self, kind: str, at: int) -> str:
        return self.function.value(
            f"load {kind}, ptr {self.function.value(f'getelementptr i64, ptr %frame, i64 {at}')}"
        )

    def _address(self, buffer: SSAValue) -> str:
        if isinstance(place := buffer.owner, host.PlaceOp):
            base = self._address(place.operands[0]) if place.operands else self.arena
            return self.function.value(f"getelementptr i8, ptr {base}, i64 {self.row.scalar(place.at.data)}")
        return self._word("ptr", self.slots[buffer])

    def _launch(self, op: host.LaunchOp) -> None:
        function, callee = self.function, self.program.kernels[op.callee.data]
        needed = {*self.sizes[op.callee.data], *count(callee.grid.data).names, *callee.threads.data.names}
        read = {name: self._read_size(name) for name in self.program.native_sizes if name in needed}
        row = self._row(self.given | read) if read else self.row
        words = [f"ptr {self._address(buffer)}" for buffer in op.operands]
        words += [f"i64 {row.scalar(Expr.of(name))}" for name in self.sizes[op.callee.data]]
        for at, word in enumerate(words):
            function.do(f"store {word}, ptr {function.value(f'getelementptr i64, ptr {self.arguments}, i64 {at}')}")
        programs, threads = row.scalar(count(callee.grid.data)), row.scalar(callee.threads.data)
        passed = f"ptr %frame, ptr {symbol_of(op.callee.data)}, ptr {self.arguments}, i64 {programs}, i64 {threads}"
        status = function.value(f"call i64 @launch({passed})")
        if kernel.can_fail(callee):
            code = function.value(f"add i64 {status}, {STATUS_COUNT * self.numbers[op]}")
            function.return_if(function.value(f"icmp ne i64 {status}, 0"), code)

    def _copy(self, source: SSAValue, destination: SSAValue) -> None:
        assert isinstance(source.type, BufferType)
        layout, function = layout_of(source), self.function
        dense = layout.dense_order is not None
        run = self.row.scalar((layout.count if dense else Expr.of(1)) * layout.dtype.size)

        def copy(dims: Sequence[tuple[Expr, Expr]], offset: str) -> Sequence[str]:
            if not dims:
                ends = [function.value(f"getelementptr i8, ptr {base}, i64 {offset}") for base in bases]
                function.call(
                    "void", "@llvm.memmove.p0.p0.i64", [("ptr", ends[0]), ("ptr", ends[1]), ("i64", run), ("i1", "0")]
                )
                return ()
            step = self.row.scalar(dims[0][1] * layout.dtype.size)

            def body(counter: str, _: list[str]) -> Sequence[str]:
                return copy(
                    dims[1:], function.value(f"add i64 {offset}, {function.value(f'mul i64 {counter}, {step}')}")
                )

            return function.loop("0", self.row.scalar(dims[0][0]), (), body)

        bases = [self._address(destination), self._address(source)]
        copy([] if dense else list(zip(layout.shape, layout.strides, strict=True)), "0")
