"""Compare two programs, by the cheapest method that decides.

1. Fingerprints of each element's formula agree: identical.
2. The programs agree at random points of finite fields: equal over the reals.
3. The interpreter shows a difference on a telling input, and rounding is not its cause: differs.
4. z3 proves equal the places where fingerprints part, or gives an input to try.
5. A search finds an input that makes a tie of a comparison which only one program has.

The second program must give what the first gives, on every input on which the first does not fail.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from toroid.backends.runtime.signature import Sizes
from toroid.dialects import elem, graph, host, kernel
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import HINTS, Entry
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.op import Op
from toroid.dialects.core.subprograms import all_programs
from toroid.dialects.core.types import BufferType, SizeType, format_type, layout_of
from toroid.proof.algebra import Algebra, RealAlgebra
from toroid.proof.fields import BITS, Fields
from toroid.proof.inputs import Hint, Inputs
from toroid.proof.programs import Deadline, OutOfReach, Subject
from toroid.proof.refuter import Refuter, Witness, unchanged
from toroid.proof.symbolic import Memory, SymbolicRun
from toroid.proof.symbols import Tape, fingerprint_of
from toroid.proof.ties import Tie, TieFinder
from toroid.proof.verdict import Kind, Verdict

SECONDS = 60
NO_Z3 = "z3 is not installed, so less can be decided; install it with: pip install 'toroid[prove]'"
_TRIALS = 3
_FIRST_INPUTS, _MOST_INPUTS = 24, 400
_FIRST_TIES, _MOST_TIES = 3, 40
_SMALL_SIZES = (13, 11, 7, 5, 17, 19, 23, 29)


def has_z3() -> bool:
    return importlib.util.find_spec("z3") is not None


def has_kernels(module: ModuleOp) -> bool:
    """Whether it is past the loop level, where the prover stops."""
    values = (x for program in all_programs(module) for op in Entry(program).block.ops for x in op.operands)
    is_kernel = (isinstance(op, kernel.FuncOp) for op in module.walk())
    return any(is_kernel) or any(isinstance(x.type, BufferType) for x in values)


def are_the_same(first: ModuleOp, second: ModuleOp) -> bool:
    """xDSL's own comparison leaves out the types of results."""
    pairs = zip(first.walk(), second.walk(), strict=True)
    return first.is_structurally_equivalent(second) and all(a.result_types == b.result_types for a, b in pairs)


def prove(
    before: ModuleOp, after: ModuleOp, sizes: Mapping[str, int] | None = None, seconds: float = SECONDS, seed: int = 0
) -> Verdict:
    """Raises `ValueError` if the programs take different arguments, or have no such size."""
    chosen = _sizes(Entry(before), sizes or {})
    if are_the_same(before, after):
        return Verdict(Kind.IDENTICAL, "the programs are the same")
    if has_kernels(before) or has_kernels(after):
        return Verdict(Kind.UNKNOWN, "only programs at the graph and loop levels can be compared, and not kernels")
    _check_arguments(Entry(before), Entry(after))
    stated = {name: chosen[name] for name in Entry(before).argument_sizes}
    return replace(
        _Prover(Subject.of(before), Subject.of(after), stated, Deadline(seconds), seed).verdict(), sizes=stated
    )


def _sizes(entry: Entry, given: Mapping[str, int]) -> dict[str, int]:
    """Sizes with no hint are small and unlike each other, if the program takes such sizes."""
    if unknown := sorted(set(given) - set(entry.argument_sizes)):
        raise ValueError(
            f"the program has no size {unknown[0]}; its sizes are: {', '.join(entry.argument_sizes) or 'none'}"
        )
    free = [] if HINTS in entry.func.attributes else entry.argument_sizes
    small = {**entry.hints, **dict(zip(free, _SMALL_SIZES, strict=False)), **given}
    conditions = [x for op in entry.block.ops if isinstance(op, host.RequireOp) for x in op.conditions.data]
    conditions += (x for op in entry.block.ops if isinstance(op, graph.GraphOp) for x in graph.requirements_of(op))
    return small if all(each.evaluate(small) >= 0 for each in conditions) else {**entry.hints, **given}


def _check_arguments(before: Entry, after: Entry) -> None:
    first, second = before.block.args, after.block.args
    if len(first) != len(second):
        raise ValueError(f"the first program takes {len(first)} arguments, and the second {len(second)}")
    for old, new in zip(first, second, strict=True):
        if old.type != new.type:
            types = f"{format_type(old.type)} in the first program, and {format_type(new.type)} in the second"
            raise ValueError(f"argument {old.index} is {types}")


@dataclass(frozen=True)
class _Claim:
    """Symbols that must be equal, pair by pair."""

    before: Any
    after: Any
    dtype: DType

    @property
    def is_evident(self) -> bool:
        return bool(np.array_equal(fingerprint_of(self.before), fingerprint_of(self.after)))


class _Prover:
    def __init__(self, before: Subject, after: Subject, sizes: Sizes, deadline: Deadline, seed: int) -> None:
        self.subjects, self.sizes, self.deadline, self.seed = (before, after), sizes, deadline, seed
        self.inputs = Inputs([before.module, after.module], sizes, seed)
        self.notes: dict[str, None] = {}
        self.hints: list[Hint] = []
        self._suspects: list[tuple[Subject, elem.ApplyOp]] = []
        """The first comparison in each program that the other does not make."""

    def verdict(self) -> Verdict:
        try:
            for subject in self.subjects:
                subject.check_sizes(self.sizes)
        except OutOfReach as reason:
            return self._unknown(str(reason))
        if self._agree(Algebra):
            return self._identical()
        try:
            refuter = Refuter(*self.subjects, self.sizes, self.deadline)
        except CompileError as error:  # the interpreter can't run it
            self.notes[error.message] = None
            return self._equal(None) if self._agree_over_reals() else self._unknown("no input could be tried")
        try:
            return self._decide(refuter)
        except OutOfReach as reason:
            return self._unknown(f"{reason}, after {refuter.tried} inputs")

    def _decide(self, refuter: Refuter) -> Verdict:
        inputs = self.inputs.finite()
        is_equal = self._agree_over_reals()
        if not is_equal and (witness := refuter.refute(islice(inputs, _FIRST_INPUTS))):
            return self._differs(witness)
        if is_equal or self._solved(RealAlgebra):
            parting = refuter.parting(self.inputs.extreme())
            return self._identical() if not refuter.bits_differ and self._solved(Algebra) else self._equal(parting)
        if witness := refuter.refute(self.inputs.hinted(self.hints)):
            return self._differs(witness)
        self.hints.clear()
        if not refuter.bits_differ and self._solved(Algebra):
            return self._identical()
        witness = refuter.refute(self.inputs.hinted(self.hints)) or refuter.refute(islice(inputs, _FIRST_INPUTS))
        witness = witness or refuter.refute_at(self._ties(_FIRST_TIES)) or refuter.refute(islice(inputs, _MOST_INPUTS))
        if witness := witness or refuter.refute_at(self._ties(_MOST_TIES)):
            return self._differs(witness)
        if not refuter.tried:
            return self._unknown("the first program failed on every input that was tried")
        return self._unknown(f"no proof was found, and no difference on {refuter.tried} inputs")

    def _ties(self, most: int) -> Iterator[Tie]:
        for subject, comparison in self._suspects:
            finder = TieFinder(subject.lowered, comparison, self.sizes, self.deadline)
            yield from islice(finder.ties(islice(self.inputs.moderate(), 8 * most)), most)

    def _identical(self) -> Verdict:
        return Verdict(Kind.IDENTICAL, "the same bits for every input", list(self.notes))

    def _equal(self, parting: Witness | None) -> Verdict:
        """A trial misses a difference about as often as its degree over the prime. The ops stand in for the degree."""
        count = sum(isinstance(op, Op) for each in self.subjects for op in each.lowered.walk())
        chance = (max(count, 64) / 2 ** (BITS - 1)) ** _TRIALS
        notes = [*self.notes, *([f"floats can part: {parting.description}"] if parting else [])]
        detail = f"the chance of error is estimated at {chance:.0e}"
        return Verdict(Kind.EQUAL, detail, notes, parting.arguments if parting else None)

    def _differs(self, witness: Witness) -> Verdict:
        return Verdict(Kind.DIFFERS, witness.description, arguments=witness.arguments)

    def _unknown(self, reason: str) -> Verdict:
        return Verdict(Kind.UNKNOWN, reason, list(self.notes))

    def _agree_over_reals(self) -> bool:
        return self._agree(RealAlgebra) or self._agree(lambda fields: RealAlgebra(fields, rounds_constants=False))

    def _trials(self) -> Iterator[Fields]:
        return (Fields(self.seed * _TRIALS + trial) for trial in range(_TRIALS))

    def _agree(self, algebra: Callable[[Fields], Algebra]) -> bool:
        trials = (self._claims(algebra(fields)) for fields in self._trials())
        return all(claims is not None and all(claim.is_evident for claim in claims) for claims in trials)

    def _solved(self, algebra: type[Algebra]) -> bool:
        if not has_z3():
            return False
        from toroid.proof.solver import Solver

        solver = Solver(Deadline(self.deadline.seconds_left / 2), is_real=algebra.is_real)
        for fields in self._trials():
            claims = self._claims(algebra(fields, tape := Tape()))
            if claims is None or not all(solver.proves_equal(tape, x.before, x.after, x.dtype) for x in claims):
                self.hints += solver.hints
                return False
        return True

    def _claims(self, algebra: Algebra) -> list[_Claim] | None:
        """None if the programs can't be run on symbols, or don't even give and call the same kinds of thing."""
        memory, runs, outputs = Memory(), list[SymbolicRun](), []
        try:
            arguments = SymbolicRun(algebra, self.deadline, memory).arguments(
                Entry(self.subjects[0].lowered), self.sizes
            )
            for subject in self.subjects:
                runs.append(SymbolicRun(algebra, self.deadline, memory))
                outputs.append(runs[-1].outputs(subject.lowered, arguments, self.sizes))
        except (OutOfReach, RuntimeError, CompileError) as reason:
            self.notes[f"no proof was tried to its end: {getattr(reason, 'message', reason)}"] = None
            return None
        if algebra.is_real:
            sides = zip(self.subjects, runs, reversed(runs), strict=True)
            own = [
                (side, [op for key, op in a.comparisons.items() if key not in b.comparisons]) for side, a, b in sides
            ]
            self._suspects = [(side, comparisons[0]) for side, comparisons in reversed(own) if comparisons]
        before, after = (unchanged(arguments, outputs) | each for each in outputs)
        dtypes = [_output_dtypes(Entry(each.module)) for each in self.subjects]
        kinds = [
            {name: (x.shape, own[name]) for name, x in each.items()}
            for each, own in zip((before, after), dtypes, strict=True)
        ]
        if kinds[0] != kinds[1] or len(runs[0].effects) != len(runs[1].effects):
            return None
        claims = [_Claim(before[name], after[name], dtypes[0][name]) for name in before]
        claims += (_Claim(a.value, b.value, a.dtype) for a, b in zip(runs[0].effects, runs[1].effects, strict=True))
        checks = self._claims_of_checks(*runs)
        return None if checks is None else claims + checks

    def _claims_of_checks(self, before: SymbolicRun, after: SymbolicRun) -> list[_Claim] | None:
        """The second program may check only what the first does. Checks that look unlike are paired in order."""
        claims = []
        for key in before.checks.keys() | after.checks.keys():
            old, new = (run.checked(key) for run in (before, after))
            dropped, added = (a[~np.isin(fingerprint_of(a), fingerprint_of(b))] for a, b in ((old, new), (new, old)))
            if len(added) not in (0, len(dropped)):
                return None
            if len(added):
                claims.append(_Claim(dropped, added, key[1]))
            elif len(dropped):
                self.notes["the first program checks an index or a divisor that the second does not"] = None
        return claims


def _output_dtypes(entry: Entry) -> dict[str, DType]:
    def named(word: str, values: Any) -> dict[str, DType]:
        return {
            f"{word} {at}": DType.I64 if isinstance(x.type, SizeType) else layout_of(x).dtype
            for at, x in enumerate(values)
        }

    results = [x for at, x in enumerate(entry.returns.operands) if at not in entry.overwrites]
    return named("result", results) | named("argument", entry.block.args)
