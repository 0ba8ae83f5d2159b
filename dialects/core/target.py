"""What a module is compiled for: the attribute `toroid.target`.

    builtin.module attributes {toroid.target = {gpu = {arch = "sm_90", multiprocessors = 132}, lacks = ["sort"]}}

`cpu` has the fields of a `Target`, `gpu` those of a `Gpu`, and `lacks` the features that the backend does not have.
`instructions` lists those that extensions add, and `batch_invariant = 1` fixes the order of every float sum. A machine
that is left out is the host's. The body of a branch or a loop has the target of the module around it.
"""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Attribute, Operation

from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.instructions import INSTRUCTIONS, Instruction
from toroid.dialects.core.machines import Gpu, Target

TARGET = "toroid.target"
FEATURES = frozenset(
    {"scan", "sort", "bucketize", "tuple-reductions", "in-place", "foreach", "templates", "instructions", "late-sizes"}
)
"""What a backend may lack. Passes do without each."""

_TEXT_FIELDS = {
    "triple": r"[\w.-]+",
    "cpu": r"[\w.-]*",
    "features": r"([+-][\w.-]+,?)*",
    "arch": r"sm_\d+|gfx\w+",
}


@dataclass(frozen=True)
class ModuleTarget:
    cpu: Target | None = None
    gpu: Gpu | None = None
    lacks: frozenset[str] = frozenset()
    instructions: tuple[Instruction, ...] = ()
    batch_invariant: bool = False

    @property
    def usable_instructions(self) -> tuple[Instruction, ...]:
        """Those that the CPU has. An extension's come last, and replace any of their name."""
        if "instructions" in self.lacks:
            return ()
        named = {each.name: each for each in (*INSTRUCTIONS, *self.instructions)}
        return tuple(each for each in named.values() if self.machine.has(each.needs))

    @property
    def machine(self) -> Target:
        return self.cpu or Target.named("host")


def target_of(op: Operation) -> ModuleTarget:
    """The target of the module that an op is, or stands in."""
    module = op.get_toplevel_object()
    if not isinstance(module, ModuleOp) or TARGET not in module.attributes:
        return ModuleTarget()
    try:
        return _read(**_plain(module.attributes[TARGET]))
    except (TypeError, ValueError) as error:
        reason = str(error).rpartition("() ")[2]
        raise CompileError(f"can't read {TARGET}: {reason}", module) from None


def retarget(module: ModuleOp, target: ModuleTarget) -> None:
    """The machines of `target` replace the module's, and its instructions and what it lacks are added."""
    old = target_of(module)
    machines = {"cpu": target.cpu or old.cpu, "gpu": target.gpu or old.gpu}
    parts: dict[str, Any] = {name: asdict(machine) for name, machine in machines.items() if machine is not None}
    if lacks := target.lacks | old.lacks:
        parts["lacks"] = sorted(lacks)
    if instructions := {each.name: each for each in (*old.instructions, *target.instructions)}:
        parts["instructions"] = list(map(asdict, instructions.values()))
    if target.batch_invariant or old.batch_invariant:
        parts["batch_invariant"] = 1
    if parts:
        module.attributes[TARGET] = _attribute(parts)


def _read(
    cpu: Any = None, gpu: Any = None, lacks: Any = (), instructions: Any = (), batch_invariant: Any = 0
) -> ModuleTarget:
    if unknown := set(lacks) - FEATURES:
        raise ValueError(f"unknown feature {min(map(str, unknown))}; the features are {', '.join(sorted(FEATURES))}")
    for name, value in {**(cpu or {}), **(gpu or {})}.items():
        if name in _TEXT_FIELDS:
            is_valid = isinstance(value, str) and re.fullmatch(_TEXT_FIELDS[name], value, re.ASCII) is not None
        elif name in ("vector_bytes", "warp_size"):
            is_valid = value in [8 << power for power in range(8)]
        else:
            is_valid = isinstance(value, int) and (8 if name == "vector_registers" else 1) <= value < 1 << 40
        if not is_valid:
            raise ValueError(f"{name} can't be {value!r}")
    added = tuple(Instruction(**each) for each in instructions)
    return ModuleTarget(
        Target(**cpu) if cpu else None, Gpu(**gpu) if gpu else None, frozenset(lacks), added, bool(batch_invariant)
    )


def _plain(attribute: Attribute) -> Any:
    match attribute:
        case DictionaryAttr():
            return {name: _plain(value) for name, value in attribute.data.items()}
        case ArrayAttr():
            return [_plain(value) for value in attribute.data]
        case IntegerAttr():
            return attribute.value.data
        case StringAttr():
            return attribute.data
    raise ValueError(f"expected a dictionary, a list, an integer or a string, found {attribute}")


def _attribute(value: Any) -> Attribute:
    if isinstance(value, dict):
        return DictionaryAttr({name: _attribute(part) for name, part in value.items()})
    if isinstance(value, list):
        return ArrayAttr(map(_attribute, value))
    return StringAttr(str(value)) if isinstance(value, str) else IntegerAttr(int(value), i64)
