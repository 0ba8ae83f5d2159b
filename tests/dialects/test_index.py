"""The index algebra, held to plain integer arithmetic on random expressions."""

import itertools
import operator
import random

import pytest
import sympy
from xdsl.context import Context
from xdsl.parser import Parser

from toroid.dialects.core.syntax import format_condition, parse_condition, parse_expr
from toroid.dialects.index import Expr, Ranges, maximum, minimum, simplify, undivided
from toroid.dialects.index.symbolic import from_sympy, to_sympy

i, j, k, n, m = map(Expr.of, "ijknm")


def random_expr(rng, depth):
    """An expression, and a plain function of the names that it must equal."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice(["i", "j", "k", "i", "j", "n", rng.randint(-9, 9)])
        return Expr.of(leaf), lambda at: at.get(leaf, leaf)
    left, plain_left = random_expr(rng, depth - 1)
    kind = rng.choice(["+", "+", "+", "-", "*", "*", "//", "//", "%", "%", "min", "max", "digits"])
    if kind in ("*", "//", "%", "digits"):
        number = rng.choice([1, 2, 3, 4, 6, 8, 12, -1, -4] if kind == "*" else [1, 2, 3, 4, 6, 8, 12])
        right, plain_right = rng.choice(
            [(Expr.of(number), lambda at: number)] * 3
            + [(n, lambda at: at["n"]), (n + 1, lambda at: at["n"] + 1), (2 * n, lambda at: 2 * at["n"])]
        )
    else:
        right, plain_right = random_expr(rng, depth - 1)
    functions = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
    functions["digits"] = lambda a, d: a // d % 3 * d + a % d
    symbolic = {**functions, "min": minimum, "max": maximum}[kind]
    plain = {**functions, "min": min, "max": max}[kind]
    return symbolic(left, right), lambda at: plain(plain_left(at), plain_right(at))


def random_domain(rng):
    """Ranges for three axes, perhaps with a further fact, and every point of them for a few sizes."""
    ranges = Ranges()
    for name in "ijk":
        high = rng.choice([Expr.of(rng.randint(0, 7)), n - 1, n, 2 * n - 1])
        ranges = ranges.between(name, rng.choice([0, 0, 0, -3]), high)
    fact = rng.choice([Expr.of(0), i - 1, 4 - 2 * j, i - j, n - 2 - i, 3 * k - 2])
    points = []
    for size in (1, 2, 3):
        axes = [range(low.evaluate({}), high.evaluate({"n": size}) + 1) for low, high in ranges.bounds.values()]
        points += [dict(zip("ijkn", (*point, size), strict=True)) for point in itertools.product(*axes)]
    points = [point for point in points if fact.evaluate(point) >= 0]
    return ranges.assuming([fact]), rng.sample(points, min(len(points), 150))


@pytest.mark.parametrize("seed", range(8))
def test_building_and_simplifying_keep_the_value(seed):
    rng = random.Random(seed)
    for _ in range(250):
        (expr, plain), (ranges, points) = random_expr(rng, 4), random_domain(rng)
        simple = simplify(expr, ranges)
        low, high = ranges.interval(expr)
        for point in points:
            assert expr.evaluate(point) == simple.evaluate(point) == plain(point), (expr, simple, point)
            assert low <= plain(point) <= high, (expr, point)
        assert simplify(simple, Ranges(ranges.bounds, ranges.facts)) == simple


def test_a_condition_that_is_multiplied_out_holds_at_the_same_points():
    rng = random.Random(0)
    for _ in range(200):
        (inner, _), (rest, _), (ranges, points) = random_expr(rng, 2), random_expr(rng, 1), random_domain(rng)
        condition = rng.choice([1, -1, 2]) * (inner // rng.choice([2, 3, 6])) + rest
        whole = undivided(condition, ranges)
        assert all((condition.evaluate(point) >= 0) == (whole.evaluate(point) >= 0) for point in points), condition
    assert undivided(2 - i // 6, Ranges().between("i", 0, 99)) == 17 - i


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_is_true(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(500):
        (expr, plain), (ranges, points) = random_expr(rng, 3), random_domain(rng)
        least = min(map(plain, points), default=0)
        proved += ranges.proves(expr - least)
        assert not (points and ranges.proves(expr - least - 1)), expr
    assert proved > 100


def test_text_and_sympy_round_trips():
    rng = random.Random(0)
    for count in range(400):
        expr, plain = random_expr(rng, 3)
        assert parse_expr(Parser(Context(), str(expr))) == expr
        assert parse_condition(Parser(Context(), format_condition(expr))) == expr
        if count % 8 == 0:
            point = {"i": 5, "j": -3, "k": 2, "n": 3}
            symbols = {sympy.Symbol(name, integer=True): value for name, value in point.items()}
            assert to_sympy(expr).subs(symbols) == plain(point)


@pytest.mark.parametrize("expr", [3 * n + m * n - 1, (n + 1) // 2, n % 4 + n // m, minimum(n, 2 * m)])
def test_from_sympy_inverts_to_sympy(expr):
    back = from_sympy(to_sympy(expr))
    for point in ({"n": 7, "m": 2}, {"n": 12, "m": 5}, {"n": 0, "m": 1}):
        assert back.evaluate(point) == expr.evaluate(point)


def test_from_sympy_refuses_what_is_not_an_integer():
    with pytest.raises(ValueError, match="not an integer polynomial"):
        from_sympy(sympy.sqrt(sympy.Symbol("n")))


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ((8 * i + j) // 8, i),
        ((8 * i + j) % 8, j),
        ((8 * i + j) // 16, i // 2),
        (j // 4 * 4 + j % 4, j),
        (i // 12 * 12 + i // 4 % 3 * 4 + i % 4, i),
        (i // 4 % 3 * 4 + i % 4, i % 12),
        (i // 2 // 3, i // 6),
        (i % 12 % 4, i % 4),
        ((n * i + k) // n, i),
        (((n + 1) * i + k) % (n + 1), k),
        (minimum(k, n - 1), k),
        ((j - 1) // 8, (j + 7) // 8 - 1),
    ],
)
def test_simplifies_to(expr, expected):
    assert simplify(expr, Ranges().inside([("i", Expr.of(100)), ("j", Expr.of(8)), ("k", n)])) == expected


def test_permutations_compose_only_while_nothing_overflows():
    index, ranges = i, Ranges().inside([("i", Expr.of(10007))])
    for _ in range(6):
        index = simplify((index * 7919 + 1) % 10007, ranges)
    assert max(ranges.interval(call.left)[1] for call in index.calls()) < 1 << 63
