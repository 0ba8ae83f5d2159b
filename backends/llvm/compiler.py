"""From LLVM text to assembly, to an object, and to functions in this process."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import cache
from typing import Any

from llvmlite import binding

from toroid.dialects.target import Target

_library_numbers = itertools.count()


@cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def _machine(target: Target) -> Any:
    _initialise()
    family = binding.Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small")


def _optimised(text: str, machine: Any) -> Any:
    module = binding.parse_assembly(text, binding.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    # The passes have vectorised and unrolled what is worth it.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = options.loop_interleaving = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def to_assembly(text: str, target: Target) -> str:
    machine = _machine(target)
    return str(machine.emit_assembly(_optimised(text, machine)))


def to_object(text: str, target: Target) -> bytes:
    machine = _machine(target)
    return bytes(machine.emit_object(_optimised(text, machine)))


@cache
def _linker() -> Any:
    _initialise()
    return binding.create_lljit_compiler(use_jit_link=True)


def load(code: bytes, symbols: Iterable[str]) -> Any:
    """Link an object into this process. The result maps symbols to addresses, and keeps the code alive."""
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    return builder.link(_linker(), f"toroid{next(_library_numbers)}")
