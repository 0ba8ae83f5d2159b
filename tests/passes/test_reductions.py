"""Every kind of reduction and scan, in every form, against a plain loop."""

import functools
import math
import operator

import pytest
import torch
from xdsl.context import Context
from xdsl.parser import Parser

import toroid
from support import check, program, whole_numbers
from toroid.dialects import graph
from toroid.dialects.core.fields import Kind
from toroid.dialects.core.rules import Applied, Part
from toroid.passes.choices import GpuTile

AFFINE = '"(a, b), (c, d) -> (a * c, b * c + d) from (1, 0)"'
RANGE = '"(a, b, n), (c, d, m) -> (min(a, c), max(b, d), n + m) from (inf, -inf, 0)"'


class Forced(toroid.Choices):
    """Small tiles, so that a short row takes several steps or several programs."""

    def __init__(self, form):
        super().__init__()
        self.form = form

    def reduction_form(self, shape):
        return self.form if shape.length > 16 else "persistent"

    def reduction_pieces(self, shape):
        return 4

    def split_factor(self, shape, on_gpu):
        return 4 * (self.form == "split") or 1

    def reduction_tiles(self, shape, form, element_bytes):
        return [GpuTile((2, 256 if form == "persistent" else 16), 1)]


GPU_FORMS = [pytest.param(form, marks=pytest.mark.triton) for form in ("persistent", "looped", "split", "cooperative")]


@pytest.fixture(params=["interp", "cpu", "cpu split", *GPU_FORMS])
def options(request):
    target, _, form = request.param.partition(" ")
    if target in ("interp", "cpu"):
        return {"target": target, "choices": Forced(form)}
    request.getfixturevalue("triton")
    return {"choices": Forced(target)}


def module(op, inputs, outputs):
    arguments = ", ".join(f"%x{at}: !graph.tensor<{each}>" for at, each in enumerate(inputs))
    results, types = (
        ", ".join(f"%y{at}" for at in range(len(outputs))),
        ", ".join(f"!graph.tensor<{x}>" for x in outputs),
    )
    name, properties = op.split(" ", 1)
    return f"""func.func @main({arguments}) -> ({types}) {{
      {results} = graph.{name} {", ".join(f"%x{at}" for at in range(len(inputs)))} {properties} : {", ".join(outputs)}
      func.return {results} : {types}
    }}"""


def test_the_plain_kinds(options):
    def f(x, n):
        return x.sum(1), x.sign().prod(1), x.amax(1), *x.min(1), x.argmax(1), (n > 3).any(1), n.sum(0)

    x = whole_numbers(3, 150)
    x[1, 70] = x[1, 140] = math.nan
    x[2] = -math.inf
    check(f, x, whole_numbers(40, 33, dtype=torch.int32), exact=True, **options)


def test_xor(options):
    x = torch.randint(1 << 40, (3, 150))
    found = program(module("reduce kind xor dims [1]", ["i64[3, 150]"], ["i64[3]"]), **options)(x)
    assert found.tolist() == [functools.reduce(operator.xor, row) for row in x.tolist()]


def test_variance_and_softmax_keep_their_special_values(options):
    def f(x):
        return *torch.var_mean(x, 1), x.softmax(1), (x - x.amax(1, keepdim=True)).exp().sum(1)

    x = torch.randn(6, 150)
    x[0] += 100
    x[1, :140], x[2], x[3, 5], x[4, 77], x[5] = -math.inf, -math.inf, math.inf, math.nan, 2.0**100
    found, expected = program(toroid.from_torch(f, [x]), **options)(x), f(x)
    # Eager takes this mean by Welford's method, which turns an infinity into NaN. Its plain mean does not.
    torch.testing.assert_close(found, (expected[0], x.mean(1), *expected[2:]), equal_nan=True, rtol=1e-4, atol=1e-5)


def test_a_written_rule(options):
    x, n = torch.randn(3, 150), torch.randint(9, (3, 150), dtype=torch.int32)
    text = module(f"reduce kind {RANGE} dims [1]", ["f32[3, 150]"] * 2 + ["i32[3, 150]"], ["f32[3]"] * 2 + ["i32[3]"])
    torch.testing.assert_close(program(text, **options)(x, x, n), (x.amin(1), x.amax(1), n.sum(1, dtype=torch.int32)))


@pytest.mark.parametrize("dim", [0, 1])
def test_a_scan_of_tuples_keeps_its_order(options, dim):
    a, b = torch.randint(2, (37, 70)) * 2 - 1, torch.randint(9, (37, 70))
    text = module(f"scan kind {AFFINE} dim {dim}", ["i64[37, 70]"] * 2, ["i64[37, 70]"] * 2)
    state, steps = 0, []
    for factor, addend in zip(a.unbind(dim), b.unbind(dim), strict=True):
        steps.append(state := state * factor + addend)
    torch.testing.assert_close(program(text, **options)(a, b), (a.cumprod(dim), torch.stack(steps, dim)))


@pytest.mark.usefixtures("triton")
def test_cooperative_programs_meet_at_semaphores_that_are_zeroed_on_every_call():
    x = torch.randn(3, 150)
    softmax = program(toroid.from_torch(lambda x: x.softmax(1), [x]), choices=Forced("cooperative"))
    assert "kernel.sync" in str(softmax.module) and "launch_cooperative_grid=True" in softmax.source
    for each in (x, x * 2):
        torch.testing.assert_close(softmax(each), each.softmax(1))
    torch.testing.assert_close(toroid.compile(softmax.module, target="interp")(x.cpu()), x.cpu().softmax(1))


def test_cooperation_is_off_unless_asked_for():
    class Willing(toroid.Choices):
        cooperative = True

    module = toroid.from_torch(lambda x: x.softmax(1), [torch.empty(2, 1 << 20)])
    assert "kernel.sync" not in str(toroid.compile(module, target="triton").module)
    assert "kernel.sync" in str(toroid.compile(module, target="triton", choices=Willing()).module)


def test_an_op_holds_its_rule_as_trees():
    built = graph.ScanOp.make(kind=AFFINE.strip('"'), dim=0).kind
    parsed = Parser(Context(), f"<{AFFINE}>")
    for rule in (built.data, Kind.parse_parameter(parsed)):
        assert rule.formulas[1] == Applied("add", (Applied("mul", (Part(1), Part(2))), Part(3)))
        assert rule.identity == (1, 0) and rule == AFFINE.strip('"')
