"""Each rule of the index simplifier, proved by z3 on every instance that random expressions reach.

With constant divisors an instance is linear arithmetic, which is decidable, so it is proved for all values of the axes
and of the size n. Products and quotients of names are not, and `test_index.py` samples those.
"""

import importlib
import math
import random

import pytest
import z3
from test_index import random_domain, random_expr

from toroid.dialects.index import Expr, Ranges, simplify

rules = importlib.import_module("toroid.dialects.index.simplify")
RULES = [*rules._DIVISION_RULES, rules.decided_extreme]
i, j = map(Expr.of, "ij")
RARE = [(4 * i + j % 4) // 8, (4 * i + j % 4) % 12, (i % 12) // 4, (3 * (i % 8) + j) % 6, (i // 3 + j) // 2]


def to_z3(expr):
    """z3 floors when the divisor is positive."""

    def atom(each):
        if isinstance(each, str):
            return z3.Int(each)
        a, b = to_z3(each.left), to_z3(each.right)
        return {"floordiv": a / b, "mod": a % b, "min": z3.If(a < b, a, b), "max": z3.If(a < b, b, a)}[each.kind]

    return z3.IntVal(0) + sum(math.prod(map(atom, monomial), start=factor) for monomial, factor in expr.terms)


def is_linear(expr):
    parts = [expr, *(side for call in expr.calls() for side in (call.left, call.right))]
    constant_divisors = all(call.right.constant for call in expr.calls() if call.divides)
    return constant_divisors and all(len(monomial) < 2 for part in parts for monomial, _ in part.terms)


def assert_holds(claim, ranges):
    solver = z3.Solver()
    solver.add(z3.Int("n") >= 0, *(to_z3(fact) >= 0 for fact in ranges.facts), z3.Not(claim))
    for name, (low, high) in ranges.bounds.items():
        solver.add(to_z3(low) <= z3.Int(name), z3.Int(name) <= to_z3(high))
    assert solver.check() == z3.unsat, claim


def cases(seed, count):
    rng = random.Random(seed)
    for expr in [*RARE, *(random_expr(rng, 3)[0] for _ in range(count))]:
        yield expr, random_domain(rng)[0]


@pytest.mark.parametrize("rule", [each for each in RULES if each is not rules.whole_multiples])
def test_each_rule(rule):
    proved = 0
    for expr, ranges in cases(0, 400):
        for call in (call for call in expr.calls() if call.divides != (rule is rules.decided_extreme)):
            if is_linear(Expr.of(call)) and (result := rule(call, ranges)) is not None:
                assert_holds(to_z3(Expr.of(call)) == to_z3(result), ranges)
                proved += 1
    assert proved


@pytest.mark.parametrize("size", range(6))
def test_the_rule_for_symbolic_divisors_at_each_size(size):
    n, ranges = Expr.of("n"), Ranges().between("i", -99, 99).between("j", -99, 99)
    for expr in (((n + 1) * i + j) // (n + 1), ((n + 1) * i + j) % (n + 1)):
        sides = (side.substitute({"n": Expr.of(size)}) for side in (expr, rules.whole_multiples(expr.atom, ranges)))
        assert_holds(to_z3(next(sides)) == to_z3(next(sides)), ranges)


def test_whole_expressions_and_the_prover():
    changed = 0
    for expr, ranges in (case for case in cases(1, 500) if is_linear(case[0])):
        simple = simplify(expr, ranges)
        changed += simple != expr
        assert_holds(to_z3(expr) == to_z3(simple), ranges)
        if ranges.proves(expr):
            assert_holds(to_z3(expr) >= 0, ranges)
    assert changed > 30
