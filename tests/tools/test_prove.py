"""The prover, and `toroid-prove`."""

import importlib.util
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import toroid
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.elem.functions import FUNCTIONS, evaluate
from toroid.dialects.io.text import parse, to_text
from toroid.passes import pipeline
from toroid.passes.context import PassContext
from toroid.proof.algebra import RealAlgebra
from toroid.proof.bounds import Bounds
from toroid.proof.fields import Fields
from toroid.proof.programs import Deadline, Subject
from toroid.proof.prover import has_kernels, prove
from toroid.proof.symbolic import Memory, SymbolicRun
from toroid.proof.symbols import Tape
from toroid.proof.verdict import Kind
from toroid.tools import opt, run
from toroid.tools import prove as tool

ROOT = Path(__file__).parents[2]
SOFTMAX = ROOT / "examples" / "softmax.mlir"


def f32(*shape):
    return torch.zeros(shape)


def i64(*shape):
    return torch.zeros(shape, dtype=torch.int64)


def rms(x, eps=1e-6):
    return torch.rsqrt((x * x).mean(-1, keepdim=True) + eps)


def quotient(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def modules(before, after, *arguments):
    return [toroid.from_torch(each, arguments) for each in (before, after)]


X, Y, W = f32(6, 8), f32(6, 8), f32(8, 5)
IDENTICAL = {
    "views": (lambda x: x.reshape(2, 3, 8).permute(2, 0, 1)[2:].flatten(1) * 2, lambda x: (x * 2).t()[2:] + -0.0, X),
    "a split and a join": (lambda x: torch.cat(x.exp().split(3, 1), 1), lambda x: x.exp(), X),
    "commuted": (lambda x, y: x * y + y, lambda x, y: y + y * x, X, Y),
    "a transposed product": (lambda x, w: (x @ w).t().contiguous(), lambda x, w: w.t() @ x.t(), X, W),
    "doubling": (lambda x: (x * 2).sum(1).tanh(), lambda x: (x + x).sum(1).tanh(), X),
    "halving": (lambda x: x / 2, lambda x: x * 0.5, X),
    "relu twice": (lambda x: x.relu().relu(), torch.relu, X),
    "a mask for a modulus": (lambda n: n % 8, lambda n: n & 7, i64(9)),
    "a shift for a division": (lambda n: n // 4, lambda n: n >> 2, i64(9)),
    "integers distribute": (
        lambda a, b: ((a + b) * (a - b)).sum(),
        lambda a, b: (a * a).sum() - (b * b).sum(),
        i64(9),
        i64(9),
    ),
    "a clamp where exp has saturated": (lambda x: x.clamp(max=30_000).sigmoid(), torch.sigmoid, X),
    "a lookup in a view": (lambda x, n: x.t()[n], lambda x, n: x[:, n].t().contiguous(), X, i64(3)),
}
EQUAL = {
    "a norm's scale past a product": (lambda x, w: (x * rms(x)) @ w, lambda x, w: (x @ w) * rms(x), X, W),
    "softmax as a quotient": (lambda x: x.softmax(-1), quotient, X),
    "softmax twice": (lambda x, w: (x.softmax(-1) @ w).softmax(-1), lambda x, w: quotient(quotient(x) @ w), X, W),
    "products associate": (lambda x, w: (x @ w) @ w.t(), lambda x, w: x @ (w @ w.t()), X, W),
    "a variance": (lambda x: x.var(1, correction=0), lambda x: (x * x).mean(1) - x.mean(1) ** 2, X),
    "a sigmoid": (torch.sigmoid, lambda x: 0.5 + 0.5 * (x / 2).tanh(), X),
    "a maximum in pieces": (lambda x: x.amax(), lambda x: x.t().amax(1).amax(), X),
    "constants associate": (lambda x: x * 0.1 * 0.7, lambda x: x * (torch.full((), 0.1) * 0.7), X),
    "a choice for a maximum": (lambda x: torch.where(x > 0, x, 0), torch.relu, X),
    "a root squared": (lambda x: (x * x + 1).sqrt() * (x * x + 1).sqrt(), lambda x: x * x + 1, X),
    "a clamp that weights never reach": (lambda x: x.softmax(1).clamp(max=2), lambda x: x.softmax(1), X),
    "a variance is not negative": (lambda x: (x.var(1) == -1) + x[:, 0], lambda x: x[:, 0] * 1, X),
    "zero added": (lambda x: x + 0.0, lambda x: x * 1.0, X),
    "a causal mask": (
        lambda x: (x @ x.t()).masked_fill(torch.ones(6, 6).triu(1) > 0, -math.inf).softmax(1),
        lambda x: (x @ x.t()).exp().tril() / (x @ x.t()).exp().tril().sum(1, keepdim=True),
        X,
    ),
}
DIFFERENT = {
    "> and >=": (lambda x, y: torch.where(x > y, x, -y), lambda x, y: torch.where(x >= y, x, -y), X, Y),
    "> and >= at a constant": (lambda x: (x > 0.37).float().sum(), lambda x: (x >= 0.37).float().sum(), X),
    "a dropped epsilon": (lambda x: x * rms(x, 1e-12), lambda x: x * rms(x, 0), X),
    "a clamp at 30,000": (lambda x, w: (x @ w).clamp(max=30_000), torch.matmul, X, W),
    "a clamp that weights reach": (lambda x: x.softmax(1).clamp(max=0.999), lambda x: x.softmax(1), X),
    "the seventh digit": (lambda x, w: (x * 0.7978846).tanh() @ w, lambda x, w: (x * 0.7978847).tanh() @ w, X, W),
    "a large modulus": (lambda n: n % 1_000_000_007, lambda n: n % 1_000_000_009, i64(4)),
    "a narrow modulus": (lambda n: n % 1000, lambda n: n.int().long() % 1000, i64(4)),
    "one point": (lambda x: torch.where(x == 1234.5, 0, x), lambda x: x * 1, X),
    "one point, behind arithmetic": (lambda x: torch.where(x * 3 + 1 == 1234, 0, x).sum(), lambda x: x.sum(), X),
    "one point of a product": (lambda x, w: torch.where((x @ w).exp() == 2.3, 0, x @ w), torch.matmul, X, W),
    "> and >= of a product": (lambda x, w: (x @ w).exp() > 2.3, lambda x, w: (x @ w).exp() >= 2.3, X, W),
    "a product that is zero": (lambda x: torch.where(x.prod(1) == 0, 7, x.prod(1)), lambda x: x.prod(1), X),
    "one integer": (lambda n: torch.where(n * 7 + 3 == 700_003, 0, n), lambda n: n * 1, i64(4)),
    "a hole": (lambda x: torch.where(x == 0, 1, x.sin() / x), lambda x: x.sin() / x, X),
    "a scale past the wrong side": (lambda x, w: (x * w[:, 0]) @ w @ w.t(), lambda x, w: x @ w @ w.t() * w[:, 0], X, W),
    "a reshape for a transpose": (lambda x: x.t() * 1, lambda x: x.reshape(8, 6) * 1, X),
    "one element": (lambda x: x.sum(), lambda x: x.flatten()[1:].sum(), f32(64, 64)),
    "truncation": (lambda n: n // 3, lambda n: torch.div(n, 3, rounding_mode="trunc"), i64(4)),
    "an overflow of integers": (lambda n: n + 1 > n, lambda n: n == n, i64(4)),
    "another row": (lambda x, n: x[n], lambda x, n: x[n.clamp(max=4)], X, i64(3)),
    "a write": (lambda x: x.add_(1) * 2, lambda x: (x + 1) * 2, X),
    "a narrower integer": (lambda n: n.int().long(), lambda n: n.short().long(), i64(4)),
    "a shape": (lambda x: x.sum(0), lambda x: x.sum(1), X),
    "a scatter's kind": (lambda x, n, y: x.index_add(0, n, y), lambda x, n, y: x.index_copy(0, n, y), X, i64(6), Y),
    "ties of argmax": (lambda x: x.argmax(1), lambda x: 7 - x.flip(1).argmax(1), X),
    "an extern's operand": (lambda x: x[:, :6].matrix_exp(), lambda x: x[:, 1:7].matrix_exp(), X),
}
UNPROVED = {
    "an overflow": (lambda x: x.exp().log(), lambda x: x * 1, X),
    "an absorption": (lambda x: (x.sin() ** 2 + 1e30 + x.cos() ** 2) - 1e30, torch.ones_like, X),
    "a constant's root": (lambda x: x / torch.full((), 2.0).sqrt() / torch.full((), 2.0).sqrt(), lambda x: x / 2, X),
    "a tie": (lambda x: x.exp().log() >= 0.3, lambda x: x >= 0.3, X),
    "angles": (lambda x: (2 * x).sin(), lambda x: 2 * x.sin() * x.cos(), X),
}
"""Equal over the reals, for reasons that the prover does not know."""


@pytest.mark.parametrize("name", IDENTICAL)
def test_identical(name):
    assert prove(*modules(*IDENTICAL[name])).kind is Kind.IDENTICAL


@pytest.mark.parametrize("name", EQUAL)
def test_equal_over_the_reals(name):
    assert prove(*modules(*EQUAL[name])).kind is Kind.EQUAL


@pytest.mark.parametrize("name", DIFFERENT)
def test_differs_on_an_input_that_the_interpreter_confirms(name):
    verdict = prove(*(pair := modules(*DIFFERENT[name])))
    assert verdict.kind is Kind.DIFFERS, verdict

    def observed(module):
        arguments = [x.copy() for x in verdict.arguments]
        return [toroid.compile(module, target="interp")(*arguments), *arguments]

    assert not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(*map(observed, pair), strict=True))


@pytest.mark.parametrize("name", UNPROVED)
def test_rounding_is_not_taken_for_a_difference(name):
    assert prove(*modules(*UNPROVED[name]), seconds=2).kind is Kind.UNKNOWN


def test_says_where_floats_part():
    verdict = prove(*modules(lambda x: x * 300 * 300 / 1024, lambda x: x * 300 / 1024 * 300, X.half()))
    assert verdict.kind is Kind.EQUAL and "inf before" in verdict.notes[0]
    assert torch.tensor(verdict.arguments[0]).mul(300).mul(300).isinf().any()


def test_a_time_limit_gives_unknown():
    verdict = prove(*modules(*EQUAL["softmax as a quotient"]), seconds=1e-9)
    assert verdict.kind is Kind.UNKNOWN and "the time ran out" in verdict.detail


def test_a_new_failure_is_a_difference():
    verdict = prove(*modules(lambda x, n: x[n.clamp(-6, 5)] * 0, lambda x, n: x[n] * 0, X, i64(3)))
    assert verdict.kind is Kind.DIFFERS and "only the second program fails" in verdict.detail


def test_branches_are_compared_by_meaning():
    def branching(body):
        tensor = "!graph.tensor<f32[4]>"
        main = "func.func @main(%x: {0}) -> {0} {{\n{1}\nfunc.return %y : {0}\n}}".format
        return parse(f"""
            builtin.module @then {{ {main(tensor, body)} }}
            builtin.module @otherwise {{ {main(tensor, "%y = elem.sin %x")} }}
            func.func @main(%c: !graph.tensor<bool[]>, %x: {tensor}) -> {tensor} {{
              %y = graph.cond %c, %x callees [then, otherwise] : f32[4]
              func.return %y : {tensor}
            }}""")

    bodies = ["%y = elem.mul %x, %x", "%n = elem.neg %x\n%y = elem.mul %n, %n", "%y = elem.add %x, %x"]
    first, same, other = map(branching, bodies)
    assert [prove(first, each).kind for each in (same, other)] == [Kind.EQUAL, Kind.DIFFERS]


def layers(x, w, n):
    hidden = F.layer_norm(F.embedding(n, x) @ w, (5,))
    scores = F.scaled_dot_product_attention(*[hidden[None]] * 3, is_causal=True)[0]
    return (
        F.pad(scores.cumsum(0), (1, 0)).sort(1)[0],
        x.index_add(0, n, x[:4]),
        torch.bucketize(hidden, w[0]),
        x.argmax(1),
        F.cross_entropy(hidden, n),
    )


@pytest.mark.parametrize("target", ["cpu", "triton"])
def test_each_pass_keeps_the_meaning(target):
    module, context = toroid.from_torch(layers, [X, W, i64(4)]), PassContext()
    for each in pipeline.resolve(target):
        before = module.clone()
        pipeline.run([each], context, module)
        if has_kernels(module):
            break
        assert prove(before, module).kind in (Kind.IDENTICAL, Kind.EQUAL), each.name


def test_fields_obey_their_laws():
    fields, random = Fields(3), np.random.default_rng(0)
    a, b = (fields.hashed(random.integers(0, 1 << 62, (700, 5))) for _ in range(2))
    assert (fields.multiply(a, fields.inverse(a)) == 1).all()
    assert (fields.exp(fields.add(a, b))[0] == fields.multiply(fields.exp(a), fields.exp(b))[0]).all()
    assert (fields.contract(a, b) == fields.reduced(fields.multiply(a, b).sum(1))).all()
    assert (fields.unscrambled(fields.scrambled(a[0])) == a[0]).all()
    x, y = np.ldexp(random.integers(-999, 999, (2, 50)), random.integers(-500, 500, (2, 50)))
    assert (fields.multiply(fields.of_floats(x), fields.of_floats(y)) == fields.of_floats(x * y)).all()


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.I8, DType.U8, DType.I64, DType.F16, DType.BF16, DType.F32])
def test_formulas_mean_what_the_interpreter_does(dtype):
    import z3

    from toroid.proof.formulas import Formulas, number_of

    formulas, random = Formulas(is_real=False), np.random.default_rng(0)
    numbers = [0, 1, -1, 2, -7, 8, 64, 100, dtype.lowest, dtype.highest]
    numbers += [-0.0, 0.5, 2.5, -1e-7, math.nan] if dtype.is_float else []
    calls = [(name, row.arity, row.result_dtype([dtype])) for name, row in FUNCTIONS.items() if dtype.kind in row.kinds]
    checked = 0
    for name, arity, result in [*calls, *(("cast", 1, each) for each in DType)]:
        for picks in random.integers(len(numbers), size=(40 if arity < 3 and name != "philox" else 0, arity)):
            values = [dtype.convert(numbers[at]) for at in picks]
            term = z3.simplify(
                formulas.apply(name, [formulas.constant(x, dtype) for x in values], [dtype] * arity, result)
            )
            if term.num_args():
                break  # it is uninterpreted
            expected = evaluate(name, [np.array(x, dtype.numpy) for x in values], result).item()
            assert repr(number_of(term, result)) == repr(expected), (name, values, result)
            checked += 1
    assert checked > 500


def written(folder, before, after, *arguments):
    paths = [folder / "before.mlir", folder / "after.mlir"]
    for path, module in zip(paths, modules(before, after, *arguments), strict=True):
        path.write_text(to_text(module))
    return list(map(str, paths))


def test_the_saved_input_shows_the_difference(tmp_path, capsys):
    paths = written(tmp_path, *DIFFERENT["a clamp at 30,000"])
    assert tool.main([*paths, "--save", str(tmp_path / "found")]) == 1
    assert capsys.readouterr().out.startswith("differs: result 0[")
    inputs = sorted(map(str, (tmp_path / "found").glob("*.npy")))
    for at, path in enumerate(paths):
        assert run.main([path, *inputs, "--save", str(tmp_path / str(at))]) == 0
    assert np.load(tmp_path / "0" / "result0.npy").max() == 30_000 < np.load(tmp_path / "1" / "result0.npy").max()


def test_states_the_sizes(tmp_path, capsys):
    assert (
        opt.main([str(SOFTMAX), "-p", "graph-to-loop,inline-producers,fuse", "-o", str(tmp_path / "loops.mlir")]) == 0
    )
    assert tool.main([str(SOFTMAX), str(tmp_path / "loops.mlir"), "--size", "n=3"]) == 0
    assert capsys.readouterr().out == "identical: the same bits for every input (at n = 3)\n"


def test_kernels_are_unknown(tmp_path, capsys):
    assert opt.main([str(SOFTMAX), "-p", "cpu", "-o", str(tmp_path / "kernels.mlir")]) == 0
    assert tool.main([str(SOFTMAX), str(tmp_path / "kernels.mlir")]) == 2
    assert "not kernels" in capsys.readouterr().out


def test_bad_input_is_no_verdict(tmp_path, capsys):
    before, _ = written(tmp_path, *IDENTICAL["halving"])
    (tmp_path / "bad.mlir").write_text("func.func @main(")
    for words, message in [
        ([before, str(SOFTMAX)], "argument 0 is f32[6, 8] in the first program, and f32[n, 100] in the second"),
        ([before, str(tmp_path / "bad.mlir")], "bad.mlir:1:"),
        ([before, str(tmp_path / "missing.mlir")], "No such file"),
        ([before, before, "--size", "m=2"], "no size m"),
        ([before, before, "--seconds", "0"], "expected a positive number"),
    ]:
        assert tool.main(words) == 3
        assert message in capsys.readouterr().err


def test_says_what_to_install(tmp_path, capsys, monkeypatch):
    paths, find_spec = written(tmp_path, *IDENTICAL["relu twice"]), importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "z3" else find_spec(name, *rest)
    )
    assert tool.main(paths) == 2
    assert "pip install 'toroid[prove]'" in capsys.readouterr().err


def test_too_large_a_program_is_refused_quickly():
    text = SOFTMAX.read_text()
    verdict = prove(parse(text), parse(text.replace("kind max", "kind min")), {"n": 10**9})
    assert verdict.kind is Kind.UNKNOWN and "more than" in str(verdict)


def weights(x, top):
    return (x - top.amax(1, keepdim=True)).exp()


BOUNDED = [
    (lambda x, y: x.softmax(1), 0, 1),
    (lambda x, y: weights(x, x).sum(1), 1, 8),
    (lambda x, y: weights(x, x)[:, 1:].sum(1), 0, 7),
    (lambda x, y: weights(x, torch.cat([x, y], 1)).sum(1), 0, 8),
    (lambda x, y: weights(x, x[:, 1:]).sum(1), 1, math.inf),
    (lambda x, y: weights(x, y).sum(1), 0, math.inf),
    (lambda x, y: weights(x, x).sum(0), 0, 6),
    (lambda x, y: x * x + 2, 2, math.inf),
    (lambda x, y: x * x.flip(0), -math.inf, math.inf),
    (lambda x, y: 1 / x.sin(), -math.inf, math.inf),
    (lambda x, y: 1 / (-x.abs() - 2), -0.5, 0),
    (lambda x, y: torch.where(x > y, x.cos() * 3, y.sigmoid().sqrt() + 4), -3, 5),
]


@pytest.mark.parametrize(("function", "low", "high"), BOUNDED)
def test_bounds_are_as_tight_as_their_facts_and_no_tighter(function, low, high):
    module, deadline = Subject.of(toroid.from_torch(function, [X, Y])).lowered, Deadline(60)
    symbolic = SymbolicRun(RealAlgebra(Fields(0), tape := Tape()), deadline, Memory())
    (result,) = symbolic.outputs(module, symbolic.arguments(Entry(module), {}), {}).values()
    lows, highs = Bounds(tape, deadline).of(result, DType.F32)
    assert (lows.min(), highs.max()) == pytest.approx((low, high), rel=1e-6, abs=1e-30)
    for scale in (0, 0.1, 1, 30):
        found = function(*torch.randn(2, 6, 8, dtype=torch.float64) * scale).numpy()
        assert np.all((lows <= found) & (found <= highs))
