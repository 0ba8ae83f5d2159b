"""How often the prover decides, on mutants of real programs and on pairs that Toroid's own passes make.

    python benchmarks/proofs/main.py [--mutants 500] [--pairs 200] [--seed 0]

Each verdict is audited without the prover. A pair made by passes must not differ. Any other `differs` must show on its
input. `identical` must give equal bits on 15 inputs of several kinds, and `equal over the reals` close results in f64.
"""

import argparse
import itertools
import random
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
from mutations import MUTATIONS, mutant
from programs import programs
from tabulate import tabulate

import toroid
from toroid.backends.runtime.examples import random_arguments
from toroid.debug.checking import Checker
from toroid.dialects.core.entry import Entry
from toroid.dialects.io.text import parse, parse_schedule, to_text
from toroid.dialects.schedule import attach
from toroid.passes import pipeline
from toroid.passes.context import PassContext
from toroid.passes.dce import DeadCode
from toroid.passes.steps.apply_schedule import ApplySchedule
from toroid.proof.prover import has_kernels, prove
from toroid.proof.verdict import Kind
from toroid.running import PassFailure


def mutants(modules, count, choose):
    seen = set()
    for module in modules.values():
        DeadCode().apply(PassContext(), module)  # or many mutants would be of dead code
    while len(seen) < count:
        name, mutation = choose.choice(list(modules)), choose.choice(MUTATIONS)
        if (changed := mutant(modules[name], mutation, choose)) is not None and (text := to_text(changed)) not in seen:
            seen.add(text)
            yield mutation.__name__, name, to_text(modules[name]), text


def stages(module, target):
    """The text after each pass that changes it, up to kernels; and then with the steps of a schedule taken."""
    module, context = module.clone(), PassContext()
    texts = {to_text(module): "the start"}
    for each in pipeline.resolve(target):
        last = module.clone()
        pipeline.run([each], context, module)
        if has_kernels(module):
            break
        texts.setdefault(to_text(module), each.name)
    context.journal = []
    pipeline.run([each], context, last.clone())
    attach(last, parse_schedule("\n".join(map(str, context.journal)), "steps"))
    pipeline.run([ApplySchedule(gpu=target == "triton")], PassContext(), last)
    return texts | {to_text(last): "apply-schedule"}


def equal_pairs(modules, count, choose):
    """A stage beside the one before it, or beside the start."""
    pairs = {}
    for (name, module), target in itertools.product(modules.items(), ("cpu", "triton")):
        texts = stages(module, target)
        for before, after in itertools.pairwise(texts):
            pairs[before, after] = "one pass", f"{name} {texts[after]}"
            pairs.setdefault((next(iter(texts)), after), ("many passes", f"{name} up to {texts[after]}"))
    return [(*pairs[key], *key) for key in choose.sample(list(pairs), count)]


def results(text, arguments):
    try:
        found = toroid.compile(text, target="interp")(*arguments)
    except RuntimeError:
        return None
    return found if isinstance(found, tuple) else [found]


def trial_inputs(text):
    generator = np.random.default_rng(1)
    styles = [
        lambda x: x,
        lambda x: x / 1000,
        lambda x: x * 4,
        np.round,
        lambda x: x * (generator.random(x.shape) < 0.3),
    ]
    for seed in range(15):
        arguments = random_arguments(Entry(parse(text)), seed=seed)
        yield [styles[seed % 5](x).astype(x.dtype) if x.dtype.kind == "f" else x - 1 for x in arguments]


def is_false(verdict, before, after):
    if verdict.kind is Kind.DIFFERS:
        old, new = (results(text, verdict.arguments) for text in (before, after))
        return old is None or (
            new is not None and all(np.array_equal(*x, equal_nan=True) for x in zip(old, new, strict=True))
        )
    if verdict.kind is Kind.EQUAL:
        before, after = (in_f64(text) for text in (before, after))
    programs = [toroid.compile(text, target="interp") for text in (before, after)]
    for arguments in trial_inputs(before) if verdict.kind is not Kind.UNKNOWN else ():
        try:
            with underflow("raise" if verdict.kind is Kind.EQUAL else "ignore"):
                old = programs[0](*arguments)
        except (RuntimeError, FloatingPointError):
            continue
        new = programs[1](*arguments)
        for a, b in zip(*((x if isinstance(x, tuple) else [x]) for x in (old, new)), strict=True):
            finite = np.isfinite(a) & np.isfinite(b)
            if verdict.kind is Kind.IDENTICAL and not np.array_equal(a, b, equal_nan=True):
                return True
            if not np.allclose(a[finite], b[finite], 1e-6, 1e-6 * np.abs(a[finite]).max(initial=0)):
                return True
    return False


def underflow(treatment):
    """Where even an f64 underflows, as `exp(-800)` does, it no longer stands for a real number."""
    return mock.patch("numpy.errstate", partial(np.errstate, under=treatment))


def in_f64(text):
    def widened(match):
        return f'"{np.frombuffer(bytes.fromhex(match[1]), np.float32).astype(np.float64).tobytes().hex()}" : f32'

    return re.sub(r"\bf32\b", "f64", re.sub(r'"([0-9a-f]+)" : f32', widened, text))


def check_each_catches(before, after):
    try:
        module = parse(before)
        Checker(module, random_arguments(Entry(module)))(DeadCode(), parse(after))
    except PassFailure:
        return True
    return False


def judged(case):
    group, _, before, after = case
    modules, started = (parse(before), parse(after)), time.perf_counter()
    verdict = prove(*modules)
    seconds = time.perf_counter() - started
    if group in ("one pass", "many passes"):
        return verdict.kind, seconds, verdict.kind is Kind.DIFFERS, False, verdict.detail
    return verdict.kind, seconds, is_false(verdict, before, after), check_each_catches(before, after), verdict.detail


def report(cases):
    rows, times = {}, []
    with ProcessPoolExecutor() as pool:
        for (group, name, *_), (kind, seconds, false, caught, detail) in zip(
            cases, pool.map(judged, cases), strict=True
        ):
            if false or kind is Kind.UNKNOWN:
                print(f"{'FALSE ' * false}{kind}: {group}, {name}: {detail}", flush=True)
            times.append(seconds)
            for row in (group, "all"):
                rows.setdefault(row, Counter()).update({"count": 1, kind: 1, "false": false, "--check-each": caught})
    columns = ["count", *Kind, "false", "--check-each"]
    print(
        tabulate([[name, *(row[x] for x in columns)] for name, row in sorted(rows.items())], ["", *columns], "github")
    )
    print(f"seconds: {np.median(times):.1f} in the median, and {max(times):.1f} at most\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mutants", type=int, default=500)
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.pairs:
        report(equal_pairs(programs(), args.pairs, random.Random(args.seed)))
    if args.mutants:
        report(list(mutants(programs(), args.mutants, random.Random(args.seed))))


if __name__ == "__main__":
    main()
