"""Print `main` as Python: `run` launches the kernels, `call` checks its arguments first, and `__main__` times it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from toroid.backends.runtime.arrays import SEED_LIMIT
from toroid.backends.triton.printing.foreign import ForeignSources
from toroid.backends.triton.printing.launch import Launchable
from toroid.backends.triton.printing.library import words_in
from toroid.backends.triton.printing.python import Names, indented, listed, string, tidy, torch_type, tupled
from toroid.dialects import host
from toroid.dialects.core.boundary import ExternBase, LibraryCall
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import CompileError, requirement
from toroid.dialects.core.syntax import format_condition
from toroid.dialects.core.types import Layout, SizeType, TensorType, layout_of
from toroid.dialects.index import Atom, Call, Expr


def python_size(expr: Expr, names: Mapping[str, str]) -> str:
    def spelled(atom: Atom) -> Expr:
        if not isinstance(atom, Call):
            return Expr.of(names[atom])
        left, right = python_size(atom.left, names), python_size(atom.right, names)
        if not atom.divides:
            return Expr.of(f"{atom.kind}({left}, {right})")
        divisor = right if atom.right.constant else f"max({right}, 1)"  # it is zero only where nothing is computed
        return Expr.of(f"(({left}) {'//' if atom.kind == 'floordiv' else '%'} {divisor})")

    return str(expr) if expr.constant is not None else tidy(str(expr.map_atoms(spelled)))


class HostPrinter:
    def __init__(
        self,
        entry: Entry,
        kernels: Mapping[str, Launchable],
        bodies: Mapping[ModuleOp, str],
        names: Names,
        foreign: ForeignSources,
    ) -> None:
        """One set of names serves the module and the locals of these functions, so neither hides the other."""
        self.entry, self.kernels, self.bodies, self.names = entry, kernels, bodies, names
        self.variables: dict[SSAValue, str] = {x: names.fresh(x.name_hint or f"arg{x.index}") for x in entry.block.args}
        self.sizes = {size: names.fresh(size) for size in entry.sizes}
        self.foreign, self.globals = foreign, list[str]()
        self._arena = names.fresh("arena")
        self._arena_views: dict[str, str] = {}

    def size(self, expr: Expr) -> str:
        return python_size(expr, self.sizes)

    def _geometry(self, layout: Layout) -> str:
        return f"{tupled(map(self.size, layout.shape))}, {tupled(map(self.size, layout.strides))}"

    def _described(self, layout: Layout) -> str:
        return f"{torch_type(layout.dtype)}, {self._geometry(layout)}"

    @staticmethod
    def _device(layout: Layout) -> str:
        return f"torch.device({string(layout.device)})" if layout.device else "device"

    def _empty(self, layout: Layout, *extra: str) -> str:
        if not layout.device and not extra:
            return f"stream.empty({self._described(layout)})"
        options = listed([f"dtype={torch_type(layout.dtype)}", f"device={self._device(layout)}", *extra])
        return f"torch.empty_strided({self._geometry(layout)}, {options})"

    def _new(self, value: SSAValue, stem: str = "buf") -> str:
        returned = any(use.operation is self.entry.returns for use in value.uses)
        self.variables[value] = self.names.fresh(value.name_hint or ("result" if returned else stem))
        return self.variables[value]

    def _bindings(self) -> list[str]:
        arguments, lines = self.entry.block.args, []
        for size, (position, at) in self.entry.size_sources.items():
            argument, name = arguments[position], self.variables[arguments[position]]
            rank = None if isinstance(argument.type, SizeType) else len(layout_of(argument).shape)
            source = name if rank is None else f"{name}.size({at})" if at < rank else f"{name}.stride({at - rank})"
            lines.append(f"{self.sizes[size]} = {source}")
        own = [x for x in arguments if not isinstance(x.type, SizeType) and not layout_of(x).device]
        fixed = "default_device()" if self.entry.device is None else f"torch.device({string(self.entry.device)})"
        return [*lines, f"device = {self.variables[own[0]]}.device" if own else f"device = {fixed}"]

    def _run(self, name: str, first: Sequence[str], conform: Sequence[str] = ()) -> tuple[str, int]:
        """The function, and how many results it has."""
        entry = self.entry
        statements = self._statements(list(entry.block.ops)[:-1])
        results = [self.variables[x] for at, x in enumerate(entry.returns.operands) if at not in entry.overwrites]
        lines = [
            *first,
            *self._bindings(),
            *conform,
            *self._requirements(None),
            "with Stream(device) as stream:",
            *indented(statements),
        ]
        header = f"def {name}({listed(self.variables[argument] for argument in entry.block.args)}):"
        return "\n".join([header, *indented([*lines, f"return {tupled(results)}"])]), len(results)

    def body(self, name: str) -> str:
        """A subprogram. Its caller knows only the ranks of its arguments."""
        tensors = [(self.variables[x], layout_of(x)) for x in self.entry.block.args if not isinstance(x.type, SizeType)]
        return self._run(name, (), [f"{x} = owned({x}, {self._described(layout)})" for x, layout in tensors])[0]

    def functions(self) -> list[str]:
        entry = self.entry
        parameters = listed(self.variables[argument] for argument in entry.block.args)
        run, count = self._run("run", ['"""Trusts its arguments, and returns a tuple."""'])
        call = [
            '"""Checks its arguments. Returns one result bare, and several as a tuple."""',
            *self._bindings(),
            *(line for argument in entry.block.args for line in self._checks(argument)),
            f"return run({parameters})" + "[0]" * (count == 1),
        ]
        return [
            run,
            "\n".join([f"def call({parameters}):", *indented(call)]),
        ]

    def _checks(self, argument: SSAValue) -> list[str]:
        name = self.variables[argument]
        if not isinstance(argument.type, SizeType):
            layout = layout_of(argument)
            return [f"check({name}, {string(name)}, {self._described(layout)}, {self._device(layout)})"]
        message = string(f"{name}: expected the size {argument.type.data}")
        return [f"if not 0 <= {name} == {self.size(argument.type.data)}:", f"    raise ValueError({message})"]

    def script(self) -> str:
        entry, examples = self.entry, []
        for argument in entry.block.args:
            if isinstance(argument.type, SizeType):
                examples.append(f"{self.size(argument.type.data)},")
            else:
                examples.append(
                    f"example({self._described(layout_of(argument))}, {self._device(layout_of(argument))}),"
                )
        hints = [f"{name} = {entry.hints[size]}" for size, name in self.sizes.items() if size not in entry.binders]
        lines = [*hints, "device = default_device()", "benchmark(", *indented(["call,", *examples]), ")"]
        return "\n".join(['if __name__ == "__main__":', *indented(lines)])

    def _statements(self, ops: Iterable[Operation]) -> list[str]:
        lines, captured = [], set[Operation]()
        for op in ops:
            if op.dialect_name() != "host" or any(isinstance(each, TensorType) for each in op.operand_types):
                raise CompileError(f"{op.name} must be lowered before code is generated: run the triton pipeline", op)
            if op not in captured:
                lines += self._statement(op)
            if isinstance(op, host.CaptureOp):
                captured.update(op.captured())
        return lines

    def _statement(self, op: Operation) -> list[str]:
        operands = [self.variables[operand] for operand in op.operands]
        match op:
            case host.AllocOp():
                return [f"{self._new(op.result)} = {self._empty(layout_of(op.result))}"]
            case host.PlaceOp():
                return self._place(op)
            case host.FreeOp() if not isinstance(op.buffer.owner, host.PlaceOp):
                return [f"del {operands[0]}"]
            case host.LaunchOp():
                return [self.kernels[op.callee.data].statement(operands, self.size)]
            case host.CopyOp():
                return [f"{operands[1]}.detach().copy_({operands[0]}.detach())"]
            case host.ItemOp():
                (name,) = op.binds.data
                clamp = f".clamp(0, {op.most.data})" if op.most.data else ""
                return [
                    f"{self.sizes[name]} = {operands[0]}{clamp}.item()",
                    *self._requirement(op, Expr.of(name)),
                    *self._requirements(op),
                ]
            case host.ControlOp():
                return self._control(op, operands)
            case host.SizeOp():
                assert isinstance(op.result.type, SizeType)
                return [f"{self._new(op.result)} = {self.size(op.result.type.data)}"]
            case host.LiteralOp():
                layout, name = layout_of(op.result), self.names.fresh("LITERAL")
                elements = f"{string(op.elements.data.hex())}, {torch_type(layout.dtype)}, {tupled(layout.shape)}"
                self.globals.append(f"{name} = Literal({elements})")
                return [f"{self._new(op.result, 'constant')} = {name}.to(device)"]
            case host.ExternOp():
                return self._extern(op, operands)
            case host.CollectiveOp():
                return [f"{tupled(map(self._new, op.results))[1:-1]} = {self._extern_call(op, operands)}"]
            case host.WaitOp():
                done = f"torch.ops._c10d_functional.wait_tensor({operands[0]})"
                given = listed([done, self._described(layout_of(op.result)), *operands[1:]])
                return [f"{self._new(op.result)} = owned({given})"]
            case host.InspectOp():
                texts = map(string, (op.description(), op.folder.data, re.sub(r"\W+", "_", op.label.data)))
                return [
                    f"look_at({listed([operands[0], *texts, *(flag in op.flags.data for flag in ('print', 'nan'))])})"
                ]
            case host.ForeignOp():
                return self._foreign(op, operands)
            case host.SeedOp():
                return [f"{self._new(op.result, 'seed')} = torch.randint({SEED_LIMIT}, (), device=device)"]
            case host.TransferOp():
                empty = self._empty(layout_of(op.result), *["pin_memory=True"] * ("pinned" in op.flags.data))
                later = ", non_blocking=True" * ("non_blocking" in op.flags.data)
                return [f"{self._new(op.result)} = {empty}.copy_({operands[0]}.detach(){later})"]
            case host.AliasOp():
                return [f"{self._new(op.result)} = {self._alias(op, operands[0])}"]
            case host.SynchronizeOp():
                return ["synchronize(device)"]
            case host.CaptureOp():
                return self._replay(op.captured())
        return []

    def _place(self, op: host.PlaceOp) -> list[str]:
        layout, lines = layout_of(op.result), []
        where = f"{self._geometry(layout)}, {self.size(op.at.data // layout.dtype.size)}"
        if op.operands:
            return [f"{self._new(op.result)} = view({self.variables[op.operands[0]]}, {where})"]
        if not self._arena_views:
            bounds = _without_smaller_constants(host.arena_bounds(self.entry.block))
            ends = sorted(self.size(bound // layout.dtype.size) for bound in bounds)
            size = ends[0] if len(ends) == 1 else f"max({listed(ends)})"
            lines.append(f"{self._arena} = stream.empty({torch_type(layout.dtype)}, ({size},), (1,))")
            self._arena_views[layout.dtype] = self._arena
        if layout.dtype not in self._arena_views:
            self._arena_views[layout.dtype] = view = self.names.fresh(f"arena_{layout.dtype}")
            lines.append(f"{view} = {self._arena}.view({torch_type(layout.dtype)})")
        return [*lines, f"{self._new(op.result)} = view({self._arena_views[layout.dtype]}, {where})"]

    def _requirements(self, binder: Operation | None) -> list[str]:
        """The checks that can be made once an op has bound its sizes, or at the start, before any kernel needs them."""
        order = list(self.entry.binders.items())

        def last_binder(condition: Expr) -> Operation | None:
            return next((op for name, op in reversed(order) if name in condition.names), None)

        required = [
            (op, each) for op in self.entry.block.ops if isinstance(op, host.RequireOp) for each in op.conditions.data
        ]
        return [line for op, each in required if last_binder(each) is binder for line in self._requirement(op, each)]

    def _requirement(self, op: Operation, condition: Expr) -> list[str]:
        message = requirement(op, format_condition(condition))
        return [f"if {self.size(condition)} < 0:", f"    raise SizeError({string(message)})"]

    def _results(self, op: LibraryCall, outputs: str, kept: Sequence[int], operands: Sequence[str]) -> list[str]:
        """Take an op's results, and the sizes that it binds, from a list."""
        sources, others = op.bound_dimensions().items(), list(dict.fromkeys(operands))
        lines = [f"{self.sizes[name]} = {outputs}[{kept[at]}].size({dim})" for name, (at, dim) in sources]
        for at, result in zip(kept, op.results, strict=False):
            given = listed([f"{outputs}[{at}]", self._described(layout_of(result)), *others])
            lines.append(f"{self._new(result)} = owned({given})")
            others.append(self.variables[result])
        return [*lines, f"del {outputs}", *(self._requirements(op) if sources else ())]

    def _extern(self, op: host.ExternOp, operands: Sequence[str]) -> list[str]:
        outputs, kept = self.names.fresh("outputs"), op.template.kept or range(len(op.results))
        return [f"{outputs} = {self._extern_call(op, operands)}", *self._results(op, outputs, kept, operands)]

    def _extern_call(self, op: ExternBase, operands: Sequence[str]) -> str:
        return tidy(f"extern(torch.ops.{op.template.name}, {op.template.spelled(operands, self.sizes)})")

    def _foreign(self, op: host.ForeignOp, operands: Sequence[str]) -> list[str]:
        """A buffer that nothing else reads is written where it is."""
        lines, given = [], list(operands)
        for at, result in zip(op.writes.data, op.results, strict=True):
            source, given[at] = op.operands[at], self._new(result)
            later = [use.operation for use in source.uses if not use.operation.is_before_in_block(op)]
            spare = (
                isinstance(source.owner, host.AllocOp)
                and len(later) == 2
                and any(isinstance(x, host.FreeOp) for x in later)
            )
            copy = f"{self._empty(layout_of(result))}.copy_({operands[at]}.detach())"
            lines.append(f"{given[at]} = {operands[at] if spare else copy}")
        return [*lines, f"{self.foreign.launcher(op.source.data)}({listed([*given, *map(self.size, op.sizes.data)])})"]

    def _control(self, op: host.ControlOp, operands: Sequence[str]) -> list[str]:
        callees, outputs = [self.bodies[body] for body in op.bodies()], self.names.fresh("outputs")
        arguments = [*operands, *map(self.size, op.sizes.data)]
        if isinstance(op, host.CondOp):
            call = f"({callees[0]} if {operands[0]}.item() else {callees[1]})({listed(arguments[1:])})"
        elif isinstance(op, host.WhileOp):
            state, fixed = tupled(arguments[: len(op.results)]), tupled(arguments[len(op.results) :])
            call = f"while_loop({listed(callees)}, {state}, {fixed}, stacked={bool(op.stacked.data)})"
        elif isinstance(op, host.ForOp):
            first, end = op.carried.data, op.carried.data + op.sliced.data
            groups = map(tupled, (arguments[:first], arguments[first:end], arguments[end:]))
            stacks = listed(self._empty(layout_of(result)) for result in op.results[first:])
            call = f"for_loop({callees[0]}, {listed(groups)}, [{stacks}])"
        else:
            call = f"{callees[0]}({listed(arguments)})"
        return [f"{outputs} = {call}", *self._results(op, outputs, range(len(op.results)), operands)]

    def _alias(self, op: host.AliasOp, source: str) -> str:
        if op.offset.data == 0 and op.result.type == op.input.type:
            return source
        offset = "" if op.offset.data == 0 else f", {source}.storage_offset() + {self.size(op.offset.data)}"
        return f"{source}.as_strided({self._geometry(layout_of(op.result))}{offset})"

    def _replay(self, ops: Sequence[Operation]) -> list[str]:
        """The ops become a function. Only buffers that are born and die among them belong to it."""
        born = [result for op in ops for result in op.results]
        private = {op.buffer for op in ops if isinstance(op, host.FreeOp)}.intersection(born)
        kept = [x for x in born if x not in private]
        before = [f"{self._new(x)} = {self._empty(layout_of(x))}" for x in kept]
        calls = [op for op in ops if isinstance(op, host.LaunchOp | host.ExternOp)]
        tensors = list(dict.fromkeys([*(x for op in calls for x in op.operands if x not in private), *kept]))
        outside = {x: self.variables[x] for x in tensors}
        inside = self._statements(op for op in ops if op in calls or private & {*op.results, *op.operands})
        # A library puts its results in the graph's own pool, which the next replay writes over.
        from_library = [x for x in kept if isinstance(x.owner, host.ExternOp)]
        inside += [f"{outside[x]}.copy_({self.variables[x]})" for x in from_library]
        self.variables |= outside
        after = self._statements(op for op in ops if isinstance(op, host.FreeOp) and op.buffer not in private)
        written = {*from_library, *(x for op in calls if isinstance(op, host.LaunchOp) for x in self._written_by(op))}
        reads = [at for at, x in enumerate(tensors) if x not in kept]
        writes = [at for at, x in enumerate(tensors) if x in written]
        sizes = [name for name in self.sizes.values() if name in words_in("\n".join(inside))]
        function, replay, names = self.names.fresh("launches"), self.names.fresh("replay"), outside.values()
        self.globals.append("\n".join([f"def {function}({listed(['stream', *sizes, *names])}):", *indented(inside)]))
        self.globals.append(f"{replay} = Replay({function}, reads={reads}, writes={writes})")
        return [*before, f"{replay}({listed(['stream', tupled(sizes), *names])})", *after]

    def _written_by(self, launch: host.LaunchOp) -> list[SSAValue]:
        function = self.kernels[launch.callee.data].functions[0]
        return [x for at, x in enumerate(launch.operands) if function.writes(at)]


def _without_smaller_constants(sizes: set[Expr]) -> set[Expr]:
    largest = max((size.constant or 0 for size in sizes), default=0)
    return {size for size in sizes if size.constant in (None, largest)}
