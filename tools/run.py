"""`toroid-run`: compile IR text, run it, check it against the interpreter and time it."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toroid import driver
from toroid.backends.runtime.arrays import NUMPY
from toroid.dialects.dtypes import DType
from toroid.dialects.entry import Entry
from toroid.dialects.errors import CompileError
from toroid.dialects.syntax import joined
from toroid.dialects.text import parse
from toroid.passes.pipeline import resolve
from toroid.tools.common import UsageError, exit_status, read_source, refuse
from toroid.tools.inputs import load_arguments, random_arguments

_TOLERANCE = {DType.F16: 4e-3, DType.BF16: 3e-2, DType.F32: 1e-4, DType.F64: 1e-9}
_TIMING_SECONDS = 0.3


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, got {text!r}")
    return name, int(value)


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="toroid-run", description="Compile Toroid IR, run it, check it against the interpreter and time it."
    )
    parser.error = refuse  # type: ignore[method-assign]
    add = parser.add_argument
    add("file", metavar="FILE", help="IR text from any point of the pipeline, or - for standard input")
    add("inputs", nargs="*", metavar="INPUT.npy", help="one for each argument; random inputs by default")
    add("-p", "--passes", default="cpu", metavar="PASS,PASS", help="the pipeline (default: cpu)")
    add("--seed", type=int, default=0, help="for random inputs (default: 0)")
    add("--size", type=_size, action="append", default=[], metavar="NAME=N", help="a size for random inputs")
    add("--save", type=Path, metavar="FOLDER", help="write each result there, as result0.npy and so on")
    add("--no-check", action="store_true", help="don't run the interpreter")
    return parser.parse_intermixed_args(argv)


def _observe(program: driver.Program, arguments: Sequence[Any], written: Sequence[int]) -> dict[str, Any]:
    """The results, and the arguments that the program writes to. The caller's arguments stay as they are."""
    given = [x.copy(order="K") if at in written and isinstance(x, np.ndarray) else x for at, x in enumerate(arguments)]
    try:
        results = program(*given)
    except (TypeError, ValueError, RuntimeError, IndexError, OverflowError) as error:
        raise UsageError(str(error)) from None
    named = {f"result{at}": x for at, x in enumerate(results if isinstance(results, tuple) else [results])}
    return {name: np.asarray(x) for name, x in (named | {f"argument{at}": given[at] for at in written}).items()}


def _disagreement(found: Any, expected: Any) -> tuple[int, float]:
    """How many elements differ by more than rounding explains, and the largest difference."""
    dtype = NUMPY.describe(expected).dtype
    if dtype not in _TOLERANCE:
        return int((found != expected).sum()), float(np.abs(found * 1.0 - expected * 1.0).max(initial=0))
    found, expected, tolerance = (found.astype(np.float64), expected.astype(np.float64), _TOLERANCE[DType(dtype)])
    finite = np.isfinite(expected) & np.isfinite(found)
    typical = np.abs(expected[finite]).mean() if finite.any() else 0
    close = np.isclose(found, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
    return int((~close).sum()), float(np.abs(found[finite] - expected[finite]).max(initial=0))


def _time(program: driver.Program, arguments: Sequence[Any]) -> list[float]:
    samples: list[float] = []
    deadline = time.perf_counter() + _TIMING_SECONDS
    while len(samples) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        program(*arguments)
        samples.append(time.perf_counter() - start)
    return samples


def _run(args: argparse.Namespace, name: str, text: str) -> int:
    module = parse(text, name)
    entry = Entry(module)
    written = sorted(entry.overwrites.values())
    try:
        passes = resolve(args.passes)
        arguments = (
            load_arguments(entry, args.inputs) if args.inputs else random_arguments(entry, dict(args.size), args.seed)
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    start = time.perf_counter()
    program = driver.compile(module, pipeline=passes)
    print(f"compiled in {time.perf_counter() - start:.2f} s")
    # The interpreter goes first: it catches a bad address, where native code would crash.
    expected = {} if args.no_check else _observe(driver.compile(module, target="interp"), arguments, written)
    results, failed = _observe(program, arguments, written), False
    for label, result in results.items():
        verdict = ""
        if label in expected:
            wrong, largest = _disagreement(result, expected[label])
            failed |= wrong > 0
            agreement = f"DIFFERS from the interpreter in {wrong} elements" if wrong else "matches the interpreter"
            verdict = f", {agreement} (largest difference {largest:.2g})"
        print(f"{label}: {NUMPY.describe(result).dtype}[{joined(result.shape)}]{verdict}")
        if args.save is not None:
            args.save.mkdir(parents=True, exist_ok=True)
            np.save(args.save / f"{label}.npy", result)
    if failed:
        print("toroid-run: error: the compiled program and the interpreter disagree", file=sys.stderr)
        return 1
    samples = _time(program, arguments)
    print(f"time: {1e3 * statistics.median(samples):.4f} ms (median of {len(samples)} calls)")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    def action() -> int:
        args = _arguments(argv)
        name, text = read_source(args.file)
        try:
            return _run(args, name, text)
        except CompileError as error:
            error.quote(name, text)
            raise

    return exit_status("toroid-run", action)


if __name__ == "__main__":
    sys.exit(main())
