"""Follow a difference of fingerprints back to where it starts, and ask z3 about the few functions round that place.

Two symbols are equal if one function made both of equal operands. Where that fails, each side is written out as a
formula whose variables are what the sides share. All the elements that were made alike share one formula.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import z3

from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.elem.functions import FUNCTIONS
from toroid.proof.bounds import Bounds
from toroid.proof.formulas import Formulas, number_of
from toroid.proof.inputs import Hint
from toroid.proof.programs import Deadline, OutOfReach
from toroid.proof.symbols import Record, Tape, digest_of, fields_of, fingerprint_of, is_known, numbers_of

_MOST_NODES = 60
"""Of one side of a formula."""
_MOST_FAILURES = 12
_SECONDS_FOR_A_FORMULA = 3

Key = tuple[int, DType]


@dataclass(frozen=True)
class _Node:
    """One place in a formula, for all the elements that share the formula."""

    symbols: Any
    dtype: DType
    record: Record | None
    operands: tuple[Key, ...] = ()


class Solver:
    def __init__(self, deadline: Deadline, *, is_real: bool) -> None:
        self.tape, self.deadline, self.is_real = Tape(), deadline, is_real
        self.hints: list[Hint] = []
        """Inputs on which z3 found two formulas to differ. The rest of the program may hide that."""
        self._settled: dict[tuple[int, int, DType], bool] = {}
        self._answers: dict[str, bool] = {}
        self._failures = 0
        self._bounds: Bounds | None = None

    def proves_equal(self, tape: Tape, first: Any, second: Any, dtype: DType) -> bool:
        self.tape = tape
        try:
            return self._equal(np.ravel(first), np.ravel(second), dtype)
        except (OutOfReach, RecursionError):
            return False

    def _equal(self, first: Any, second: Any, dtype: DType) -> bool:
        self.deadline.check()
        differing = np.flatnonzero(fingerprint_of(first) != fingerprint_of(second))
        first, second = first[differing], second[differing]
        origins = [fields_of(x)["origin"].astype(np.uint64) for x in (first, second)]
        pairs = origins[0] << 32 | origins[1]
        # Symbols that the tape did not see have no origin to tell them apart.
        lonely = (origins[0] == 0) | (origins[1] == 0)
        kept = np.concatenate(
            [np.flatnonzero(~lonely)[np.unique(pairs[~lonely], return_index=True)[1]], np.flatnonzero(lonely)]
        )
        first, second = first[kept], second[kept]
        groups = self.tape.numbers(first) << 32 | self.tape.numbers(second)
        return all(self._group(first[groups == each], second[groups == each], dtype) for each in np.unique(groups))

    def _group(self, first: Any, second: Any, dtype: DType) -> bool:
        key = digest_of(first), digest_of(second), dtype
        if key not in self._settled:
            self._settled[key] = self._by_operands(first, second) or self._by_formulas(first, second, dtype)
        return self._settled[key]

    def _by_operands(self, first: Any, second: Any) -> bool:
        one, other = self.tape.record_of(first), self.tape.record_of(second)
        if one is None or other is None or not one.operands:
            return False
        if (one.function, one.dtype, one.operand_dtypes) != (other.function, other.dtype, other.operand_dtypes):
            return False
        left, right = one.operands_at(fields_of(first)["origin"]), other.operands_at(fields_of(second)["origin"])
        triples = zip(left, right, one.operand_dtypes, strict=True)
        return all(a.shape == b.shape and self._equal(a, b, dtype) for a, b, dtype in triples)

    def _by_formulas(self, first: Any, second: Any, dtype: DType) -> bool:
        if self._failures >= _MOST_FAILURES:
            raise OutOfReach("too many formulas were not proved")
        sides = [self._nodes(first, dtype), self._nodes(second, dtype)]
        shared = sides[0].keys() & sides[1].keys()
        cuts = [shared, set()] if any(sides[0][key].operands for key in shared) else [shared]
        for cut in cuts:
            formulas, variables = Formulas(is_real=self.is_real), dict[Key, Any]()
            left, right = (_formula(next(iter(nodes)), nodes, cut, formulas, variables, {}) for nodes in sides)
            denial, nodes = [*formulas.facts, z3.Not(_same(left, right))], sides[0] | sides[1]
            if self._holds(denial, variables, nodes):
                return True
            if self.is_real and self._holds([*denial, *self._bounded(variables, nodes, formulas)], variables, nodes):
                return True
        self._failures += 1
        return False

    def _bounded(self, variables: dict[Key, Any], nodes: dict[Key, _Node], formulas: Formulas) -> Iterator[Any]:
        if self._bounds is None or self._bounds.tape is not self.tape:
            self._bounds = Bounds(self.tape, self.deadline)
        for key, variable in variables.items():
            low, high = self._bounds.of(nodes[key].symbols, nodes[key].dtype)
            if np.isfinite(low.min()):
                yield variable >= formulas.constant(float(low.min()), nodes[key].dtype)
            if np.isfinite(high.max()):
                yield variable <= formulas.constant(float(high.max()), nodes[key].dtype)

    def _nodes(self, root: Any, dtype: DType) -> dict[Key, _Node]:
        """Breadth first, so the root comes first."""
        nodes: dict[Key, _Node] = {}
        waiting = [((digest_of(root), dtype), root)]
        for key, symbols in waiting:
            if key in nodes:
                continue
            record, operands = self.tape.record_of(symbols), []
            # Over the reals, x * 1 has the fingerprint of x, and can't be told from it.
            while record is not None and record.function in FUNCTIONS and len(nodes) < _MOST_NODES:
                arrays = record.operands_at(fields_of(symbols)["origin"])
                operands = [((digest_of(x), each), x) for x, each in zip(arrays, record.operand_dtypes, strict=True)]
                if (same := next((x for name, x in operands if name == key), None)) is None:
                    break
                symbols, record, operands = same, self.tape.record_of(same), []
            nodes[key] = _Node(symbols, key[1], record, tuple(name for name, _ in operands))
            waiting += operands
        return nodes

    def _holds(self, denial: list[Any], variables: dict[Key, Any], nodes: dict[Key, _Node]) -> bool:
        solver = z3.Solver()
        solver.set(timeout=max(int(1000 * min(self.deadline.seconds_left, _SECONDS_FOR_A_FORMULA)), 1))
        solver.add(*denial)
        if (text := solver.sexpr()) not in self._answers:
            self._answers[text] = (answer := solver.check()) == z3.unsat
            if answer == z3.sat:
                self.hints.append(Hint(tuple(self._settings(solver.model(), variables, nodes))))
        return self._answers[text]

    def _settings(
        self, model: Any, variables: dict[Key, Any], nodes: dict[Key, _Node]
    ) -> Iterator[tuple[int, int, Number]]:
        for key, variable in variables.items():
            node = nodes[key]
            if node.record is not None and node.record.function.startswith("argument "):
                position = int(fields_of(node.symbols)["origin"][0]) - node.record.first
                number = number_of(model.eval(variable, model_completion=True), node.dtype)
                yield int(node.record.function.split()[1]), position, number


def _formula(
    key: Key,
    nodes: dict[Key, _Node],
    cut: set[Key],
    formulas: Formulas,
    variables: dict[Key, Any],
    done: dict[Key, Any],
) -> Any:
    """`done` has None for the nodes that are being written. One that is met again inside itself is a variable there."""
    node = nodes[key]
    if done.get(key) is not None:
        return done[key]
    if is_known(node.symbols).all() and len(np.unique(fields_of(node.symbols)["bits"])) == 1:
        return formulas.constant(numbers_of(node.symbols[0], node.dtype).item(), node.dtype)
    if node.record is None or not node.operands or key in cut or key in done:
        return variables.setdefault(key, formulas.variable(f"v{len(variables)}", node.dtype))
    done[key] = None
    operands = [_formula(operand, nodes, cut, formulas, variables, done) for operand in node.operands]
    done[key] = formulas.apply(node.record.function, operands, node.record.operand_dtypes, node.record.dtype)
    return done[key]


def _same(left: Any, right: Any) -> Any:
    """For floats, z3's `==` is the comparison that takes the zeros for equal and NaN for nothing."""
    return z3.BoolRef(z3.Z3_mk_eq(left.ctx_ref(), left.as_ast(), right.as_ast()), left.ctx)
