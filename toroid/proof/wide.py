"""Run a program in f64 with a little noise on all that rounds, to see how far its results can be trusted.

The noise is thousands of times the rounding of an f64, and thousands of times less than that of an f32. A result that
hardly moves under it is close to the real number that the program stands for. What is exact gets none, so ties survive.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from toroid.backends.interpreter.executable import Interpreter
from toroid.backends.interpreter.reductions import contracted
from toroid.backends.runtime.arrays import NUMPY
from toroid.backends.runtime.library import library_calls
from toroid.backends.runtime.signature import Sizes
from toroid.dialects import elem, loop
from toroid.dialects.core.boundary import LibraryCall
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.elem.functions import evaluate
from toroid.dialects.elem.reductions import REDUCTIONS, Reduction
from toroid.proof.programs import Deadline, ProgramRun

NOISE = 2.0**-40
TIE = 2.0**-32
"""At an input that was made to be a tie, numbers this close are equal."""
_TINY = 2.0**-1000
"""The noise of an underflow. An overflow is infinite in one run, and the largest f64 in the opposite one."""

_NEVER_ROUND = frozenset(["neg", "abs", "copysign", "max", "min", "select", "floor", "ceil", "trunc", "round", "cast"])
_UNDONE: Mapping[str, Callable[..., Any]] = {
    "add": lambda result, a, b: (result - a == b) & (result - b == a),
    "sub": lambda result, a, b: (result + b == a) & (a - result == b),
    "mul": lambda result, a, b: (a == 0) | (b == 0) | (_is_short(a) & _is_short(b)),
    "div": lambda result, a, b: (a == 0) | (_is_short(result) & _is_short(b) & (result * b == a)),
    "sqrt": lambda result, a: _is_short(result) & (result * result == a),
    **dict.fromkeys(("rem", "mod", "floordiv"), lambda result, a, b: _is_short(a) & _is_short(b)),
}
"""Where a result is certainly exact."""


class WideRun(ProgramRun):
    def __init__(
        self, deadline: Deadline, seed: int, sign: int, *, rounds_constants: bool, is_tie: bool = False
    ) -> None:
        """Runs of one seed and opposite signs get opposite noise."""
        super().__init__(deadline)
        self._random, self._sign = np.random.default_rng(seed), sign
        self._is_tie = is_tie
        self._rounds_constants, self._constants = rounds_constants, set[SSAValue]()

    def outputs(self, module: ModuleOp, arguments: Sequence[Any], sizes: Sizes) -> dict[str, Any]:
        if self._rounds_constants:
            self._constants |= _constants_of(Entry(module))
        with np.errstate(all="ignore"):
            return super().outputs(module, [_widened(x) for x in arguments], sizes)

    def _noise(self, like: Any) -> Any:
        return self._sign * self._random.uniform(-1, 1, np.shape(like))

    def _blurred(self, result: Any, scale: Any, *, exact: Any = False) -> Any:
        noise = self._noise(result)
        return np.where(
            exact | ~np.isfinite(result), result, result + noise * (NOISE * np.minimum(scale, 1e300) + _TINY)
        )

    def known(self, numbers: Any, dtype: DType) -> Any:
        return np.asarray(numbers, dtype.numpy).astype(_wide(dtype).numpy)

    def apply(self, op: elem.ApplyOp, operands: Sequence[Any]) -> Any:
        function, dtype = op.FUNCTION.name, dtype_of(op.result)
        if op.result in self._constants or function == "bitcast":
            narrow = [dtype_of(value).cast(x) for x, value in zip(operands, op.operands, strict=True)]
            return _widened(evaluate(function, narrow, dtype))
        if self._is_tie and op.FUNCTION.compares and dtype_of(op.operands[0]).is_float:
            a, b = operands
            operands = [a, np.where(np.isfinite(a) & (np.abs(a - b) <= TIE * np.maximum(np.abs(a), 1)), a, b)]
        result = evaluate(function, operands, _wide(dtype))
        if not dtype.is_float or function in _NEVER_ROUND:
            return result
        is_ordinary = np.all(np.broadcast_arrays(*(np.isfinite(x) & (x != 0) for x in operands)), 0)
        exact = _UNDONE[function](result, *operands) if function in _UNDONE else ~is_ordinary & _is_short(result)
        overflow = result if self._sign > 0 else np.nan_to_num(result)
        return np.where(np.isinf(result) & is_ordinary, overflow, self._blurred(result, np.abs(result), exact=exact))

    def reduce(self, reduction: Reduction, inputs: Sequence[Any], rank: int, dtypes: Sequence[DType]) -> list[Any]:
        results = super().reduce(reduction, *self._for(reduction, inputs, dtypes, rank))
        return self._accumulated(reduction, results, inputs, dtypes, lambda x: x.sum(tuple(range(rank)), keepdims=True))

    def scan(self, reduction: Reduction, inputs: Sequence[Any], dtypes: Sequence[DType]) -> list[Any]:
        narrow, _, types = self._for(reduction, inputs, dtypes, 1)
        return self._accumulated(
            reduction, super().scan(reduction, narrow, types), inputs, dtypes, lambda x: x.cumsum(0)
        )

    def _for(
        self, reduction: Reduction, inputs: Sequence[Any], dtypes: Sequence[DType], rank: int
    ) -> tuple[list[Any], int, list[DType]]:
        """A written rule may cast, and so keeps its own types."""
        types = [_wide(dtype) if reduction.name in REDUCTIONS else dtype for dtype in dtypes]
        return [dtype.cast(x) for x, dtype in zip(inputs, types, strict=True)], rank, types

    def _accumulated(
        self,
        reduction: Reduction,
        results: Sequence[Any],
        inputs: Sequence[Any],
        dtypes: Sequence[DType],
        total: Callable[[Any], Any],
    ) -> list[Any]:
        if not any(dtype.is_float for dtype in dtypes) or reduction.name.removeprefix("arg")[:3] in ("max", "min"):
            return list(results)
        sizes = sum(total(np.abs(x)) for x in inputs)
        if reduction.name == "add":
            return [self._blurred(results[0], sizes, exact=total(~_is_dyadic(inputs[0])) == 0)]
        if reduction.name == "mul":
            return [self._blurred(results[0], np.abs(results[0]), exact=total(inputs[0] == 0) > 0)]
        excess = 1 if reduction.name in REDUCTIONS else 2.0**24
        scales = (excess * (np.abs(x) + sizes) for x in map(_widened, results))
        return [
            self._blurred(_widened(x), scale) if x.dtype.kind == "f" else x
            for x, scale in zip(results, scales, strict=True)
        ]

    def contract(self, op: loop.ContractOp, lhs: Any, rhs: Any) -> Any:
        if not dtype_of(op.result).is_float:
            return super().contract(op, lhs, rhs)
        exact = _is_dyadic(lhs).all(0) & _is_dyadic(rhs).all(0)
        scale = contracted(np.abs(lhs), np.abs(rhs), DType.F64)
        return self._blurred(contracted(lhs, rhs, DType.F64), scale, exact=exact | (scale == 0))

    def update(self, op: loop.UpdateOp, places: tuple[Any, ...], values: Any) -> None:
        if op.kind.data in ("add", "mul") and dtype_of(op.value).is_float:
            values = self._blurred(values, np.abs(values), exact=_is_dyadic(values))
        super().update(op, places, values)

    def foreign(self, op: Operation, operands: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
        """It runs in its own types, and gets noise to match."""
        layouts = [layout_of(value) for value in op.operands]
        narrow = [
            NUMPY.laid_out(each.dtype.cast(x), each.dtype, *each.evaluate(sizes))
            for x, each in zip(operands, layouts, strict=True)
        ]
        if isinstance(op, LibraryCall):
            results = library_calls([op], Interpreter)[op](NUMPY, narrow, dict(sizes))
        else:
            results = list(cast(Any, op).evaluate(*narrow))
        for at, dtype in enumerate(map(dtype_of, op.results)):
            if dtype.is_float and (wide := _widened(np.asarray(results[at]))).size:
                typical = np.abs(wide[np.isfinite(wide)]).sum() / wide.size
                results[at] = self._blurred(
                    wide, (np.abs(wide) + typical) * (4 * float(ml_dtypes.finfo(dtype.numpy).eps) / NOISE)
                )
        return [_widened(x) for x in results]


def _wide(dtype: DType) -> DType:
    return DType.F64 if dtype.is_float else dtype


def _widened(array: Any) -> Any:
    dtype = DType.of_numpy(array.dtype) if isinstance(array, np.ndarray | np.generic) else None
    return array if dtype is None else np.asarray(array, _wide(dtype).numpy)


def _is_short(x: Any) -> Any:
    return x.astype(np.float32) == x


def _is_dyadic(x: Any) -> Any:
    """Whether it has so few digits that sums of products of such numbers are exact."""
    return (np.abs(x) < 256) & (x * 64 == np.rint(x * 64))


def _constants_of(entry: Entry) -> set[SSAValue]:
    """The values that depend on no argument."""
    varying: set[SSAValue] = set(entry.block.args)
    for op in entry.block.ops:
        is_bound = False  # an index that depends on data may be used by anything after it
        for inner in op.walk(region_first=True):
            inputs = [x for each in inner.walk() for x in each.operands]
            if is_bound or isinstance(inner, LibraryCall) or not varying.isdisjoint(inputs):
                varying.update(inner.results)
                varying.update(inner.operands[-1:] if isinstance(inner, loop.StoreOp | loop.UpdateOp) else ())
                is_bound = is_bound or isinstance(inner, loop.BindIndexOp)
    return {x for op in entry.block.walk() for x in op.results if x not in varying}
