"""What a backend is: the pipeline that it wants, the features that it has, and a way to run the outcome."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence, Set
from typing import TYPE_CHECKING, Any, ClassVar

from xdsl.dialects.builtin import ModuleOp

from toroid.dialects.errors import CompileError
from toroid.dialects.subprograms import all_programs
from toroid.dialects.target import Target
from toroid.passes.context import FEATURES
from toroid.passes.pipeline import CPU, TRITON, PipelineSpec

if TYPE_CHECKING:
    from toroid.backends.runtime.signature import Executable


class Destination(ABC):
    """A value of the option `target`. Its methods import what they need, so that `toroid-opt` starts quickly."""

    name: ClassVar[str]
    devices: ClassVar[Collection[str]] = ()
    """The kinds of device whose tensors come here by default."""
    features: ClassVar[Set[str]] = FEATURES
    pipeline: ClassVar[PipelineSpec] = ()

    def text(self, module: ModuleOp, machine: Target) -> str:
        """What `toroid-opt -t NAME` prints."""
        raise CompileError(f"the backend {self.name} has no text to print")

    def generate(self, module: ModuleOp) -> list[bytes] | None:
        """Code that can be cached, and with which `link` needs no kernel's body."""
        return None

    @abstractmethod
    def link(self, module: ModuleOp, code: Sequence[bytes]) -> Executable: ...


class Backend(Destination):
    """Subclass it for a backend of your own."""

    features: ClassVar[Set[str]] = frozenset()
    """Any of scan, sort, bucketize, tuple-reductions, in-place, foreach and templates."""
    pipeline: ClassVar[PipelineSpec] = "route-around,fold,cse,dce"

    @abstractmethod
    def compile(self, module: ModuleOp) -> Callable[..., Sequence[Any]]:
        """A function from the arguments of `main` to all that it returns.

        It takes NumPy arrays on a CPU, and torch tensors elsewhere. Strides, aliases and overwritten arguments are
        seen to afterwards, so the module returns only plain tensors.
        """

    def link(self, module: ModuleOp, code: Sequence[bytes]) -> Executable:
        from toroid.backends.runtime.adapter import Adapted

        return Adapted(module, self.compile, self.name)


class Cpu(Destination):
    name, devices, pipeline = "cpu", ("cpu",), CPU

    def text(self, module: ModuleOp, machine: Target) -> str:
        from toroid.backends.llvm.program import HostProgram, print_module

        return "".join(print_module(HostProgram(program), machine) for program in all_programs(module))

    def generate(self, module: ModuleOp) -> list[bytes]:
        """Choices for another machine only shape the tiles: the code must run on this one."""
        from toroid.backends.llvm.executable import objects_of

        return objects_of(module, Target.named("host"))

    def link(self, module: ModuleOp, code: Sequence[bytes]) -> Executable:
        from toroid.backends.llvm.executable import link

        return link(module, code)


class Triton(Destination):
    name, devices, pipeline = "triton", ("cuda",), TRITON

    def text(self, module: ModuleOp, machine: Target) -> str:
        from toroid.backends.triton.module import PythonModule

        return PythonModule(module).source

    def generate(self, module: ModuleOp) -> list[bytes]:
        from toroid.backends.triton.executable import source_of

        return [source_of(module).encode()]

    def link(self, module: ModuleOp, code: Sequence[bytes]) -> Executable:
        from toroid.backends.triton.executable import TritonExecutable

        return TritonExecutable(module, code[0].decode())


class Interpreted(Destination):
    name = "interp"

    def link(self, module: ModuleOp, code: Sequence[bytes]) -> Executable:
        from toroid.backends.interpreter.executable import Interpreter

        return Interpreter(module)


BUILT_IN: Sequence[Destination] = (Cpu(), Triton(), Interpreted())
