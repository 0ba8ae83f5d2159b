"""The `graph` dialect: primitives on whole, immutable tensors. Elementwise ops come from `elem`.

    %max = graph.reduce %x kind max dims [1] : f32[n]
    %wide = graph.broadcast %max dims [0] : f32[n, 8]
    %shifted = elem.sub %x, %wide : f32[n, 8]

Invariants:
- Every op states its result type, and that type follows from the operands and the properties.
- Nothing mutates, broadcasts or promotes implicitly. Strides never change a value, except under
  `graph.alias`; they say how it is laid out when it is stored.
- No op reads outside its operands. What symbolic sizes leave open is listed by `requirements()`, and is
  checked when the program is called. `graph.gather` checks its indices as it runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Dialect, OpResult, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, var_operand_def, var_result_def

from toroid.dialects.dtypes import DType
from toroid.dialects.elementwise.reductions import REDUCTIONS, Reduction, reduction_named
from toroid.dialects.extern import CallTemplate
from toroid.dialects.fields import Bytes, Index, Indices, Int, Ints, Name, Scalar, Text
from toroid.dialects.index import ZERO, Expr, Ranges, maximum
from toroid.dialects.kernel import Invocation
from toroid.dialects.op import Op, require
from toroid.dialects.syntax import format_condition, joined
from toroid.dialects.types import Layout, Shape, SizeType, TensorType, dtype_of, layout_of


class GraphOp(Op):
    """An op that computes tensors, and that `graph-to-loop` turns into a loop nest."""

    @property
    def layout(self) -> Layout:
        """Of the first result."""
        return layout_of(self.results[0])

    def check(self) -> None:
        """Verify all but the requirements."""

    def requirements(self) -> Iterable[Expr]:
        """Expressions over sizes that must be at least zero."""
        return ()

    def verify_(self) -> None:
        self.check()
        ranges = Ranges()
        for condition in self.requirements():
            if ranges.refutes(condition):
                source = f"{joined(layout_of(x) for x in self.operands)} to {self.layout}"
                detail = "" if condition.constant is not None else f": {format_condition(condition)} is false"
                require(False, f"the sizes don't fit, from {source}{detail}")

    def _same_dtype(self, *values: SSAValue) -> None:
        for value in values:
            require(dtype_of(value) is self.layout.dtype, f"expected {dtype_of(value)}, found {self.layout.dtype}")

    def _result_shape(self, expected: Iterable[Expr]) -> None:
        expected = tuple(expected)
        for result in self.results:
            found = layout_of(result).shape
            require(found == expected, f"expected a result of shape [{joined(expected)}], found [{joined(found)}]")


def shape_of(value: SSAValue) -> Shape:
    return layout_of(value).shape


def _check_dims(dims: Sequence[int], rank: int) -> None:
    valid = len(set(dims)) == len(dims) and all(0 <= dim < rank for dim in dims)
    require(valid, f"[{joined(dims)}] must be distinct dimensions below {rank}")


def _check_count(items: Sequence[object], count: int, what: str) -> None:
    require(len(items) == count, f"expected {count} {what}, found {len(items)}")


def _equal(left: Expr, right: Expr) -> tuple[Expr, ...]:
    return () if left == right else (left - right, right - left)


def _unless_empty(layout: Layout, conditions: Iterable[Expr]) -> Iterable[Expr]:
    """Conditions that matter only if `layout` has elements."""
    if layout.count.constant is not None:
        return conditions if layout.count.constant else ()
    return (maximum(condition, -layout.count) for condition in conditions)


@irdl_op_definition
class IotaOp(GraphOp):
    """Each element's position along one dimension."""

    name = "graph.iota"
    dim = prop_def(Int)
    result = result_def(TensorType)

    def check(self) -> None:
        _check_dims([self.dim.data], len(self.layout.shape))
        require(self.layout.dtype is DType.I64, "the result must be i64")


@irdl_op_definition
class SizeOp(GraphOp):
    """A size as a value: everywhere in an i64 tensor."""

    name = "graph.size"
    UNLABELLED: ClassVar = "value"
    value = prop_def(Index)
    result = result_def(TensorType)

    def check(self) -> None:
        require(self.layout.dtype is DType.I64, "the result must be i64")


@irdl_op_definition
class CopyOp(GraphOp):
    """The same value with other strides."""

    name = "graph.copy"
    input = operand_def(TensorType)
    result = result_def(TensorType)

    def check(self) -> None:
        self._same_dtype(self.input)
        self._result_shape(shape_of(self.input))


@irdl_op_definition
class BroadcastOp(GraphOp):
    """Dimension `d` of the input becomes dimension `dims[d]` of the result; a size of one may grow."""

    name = "graph.broadcast"
    input = operand_def(TensorType)
    dims = prop_def(Ints)
    result = result_def(TensorType)

    def check(self) -> None:
        self._same_dtype(self.input)
        _check_count(self.dims.data, len(shape_of(self.input)), "dims")
        _check_dims(self.dims.data, len(self.layout.shape))

    def requirements(self) -> Iterable[Expr]:
        for size, dim in zip(shape_of(self.input), self.dims.data, strict=True):
            if size != 1:
                yield from _equal(size, self.layout.shape[dim])


@irdl_op_definition
class ReshapeOp(GraphOp):
    """The same elements in row-major order."""

    name = "graph.reshape"
    input = operand_def(TensorType)
    result = result_def(TensorType)

    def check(self) -> None:
        self._same_dtype(self.input)

    def requirements(self) -> Iterable[Expr]:
        return _equal(layout_of(self.input).count, self.layout.count)


@irdl_op_definition
class TransposeOp(GraphOp):
    """Dimension `d` of the result is dimension `dims[d]` of the input."""

    name = "graph.transpose"
    input = operand_def(TensorType)
    dims = prop_def(Ints)
    result = result_def(TensorType)

    def check(self) -> None:
        shape = shape_of(self.input)
        self._same_dtype(self.input)
        _check_count(self.dims.data, len(shape), "dims")
        _check_dims(self.dims.data, len(shape))
        self._result_shape(shape[dim] for dim in self.dims.data)


@irdl_op_definition
class SliceOp(GraphOp):
    """`result[i] = input[start + step * i]` in each dimension. A step may be negative."""

    name = "graph.slice"
    input = operand_def(TensorType)
    start = prop_def(Indices)
    step = prop_def(Indices)
    result = result_def(TensorType)

    def check(self) -> None:
        rank = len(shape_of(self.input))
        self._same_dtype(self.input)
        _check_count(self.start.data, rank, "starts")
        _check_count(self.step.data, rank, "steps")
        _check_count(self.layout.shape, rank, "result dimensions")

    def requirements(self) -> Iterable[Expr]:
        dims = zip(shape_of(self.input), self.start.data, self.step.data, self.layout.shape, strict=True)
        for size, start, step, count in dims:
            if start != 0 or step != 1 or count != size:
                last = start + step * (count - 1)
                yield from _unless_empty(self.layout, (start, size - 1 - start, last, size - 1 - last))


@irdl_op_definition
class PadOp(GraphOp):
    """`result[low + i] = input[i]` in each dimension, and `value` elsewhere. A negative margin crops."""

    name = "graph.pad"
    input = operand_def(TensorType)
    low = prop_def(Indices)
    value = prop_def(Scalar)
    result = result_def(TensorType)

    def check(self) -> None:
        rank, dtype, value = len(shape_of(self.input)), self.layout.dtype, self.value.value
        self._same_dtype(self.input)
        _check_count(self.low.data, rank, "margins")
        _check_count(self.layout.shape, rank, "result dimensions")
        require(dtype.is_float or dtype.lowest <= value <= dtype.highest, f"{value} is not a value of {dtype}")


@irdl_op_definition
class ConcatOp(GraphOp):
    name = "graph.concat"
    inputs = var_operand_def(TensorType)
    dim = prop_def(Int)
    result = result_def(TensorType)

    def check(self) -> None:
        dim, shape = self.dim.data, self.layout.shape
        require(self.operands, "expected at least one operand")
        self._same_dtype(*self.operands)
        _check_dims([dim], len(shape))
        for part in map(shape_of, self.operands):
            _check_count(part, len(shape), "dimensions in each operand")
            self._result_shape((*part[:dim], shape[dim], *part[dim + 1 :]))

    def requirements(self) -> Iterable[Expr]:
        dim = self.dim.data
        return _equal(sum((shape_of(part)[dim] for part in self.operands), ZERO), self.layout.shape[dim])


@irdl_op_definition
class WindowOp(GraphOp):
    """Sliding windows: `result[i, w] = input[step * i + dilation * w]` in each of `dims`.

    The result has the input's dimensions, then one for the position in the window along each of `dims`.
    """

    name = "graph.window"
    input = operand_def(TensorType)
    dims = prop_def(Ints)
    step = prop_def(Ints)
    dilation = prop_def(Ints)
    result = result_def(TensorType)

    def check(self) -> None:
        shape, dims, found = shape_of(self.input), self.dims.data, self.layout.shape
        self._same_dtype(self.input)
        _check_dims(dims, len(shape))
        _check_count(self.step.data, len(dims), "steps")
        _check_count(self.dilation.data, len(dims), "dilations")
        _check_count(found, len(shape) + len(dims), "result dimensions")
        require(min((1, *self.step.data, *self.dilation.data)) > 0, "steps and dilations must be positive")
        self._result_shape([found[d] if d in dims else size for d, size in enumerate(shape)] + [*found[len(shape) :]])

    def requirements(self) -> Iterable[Expr]:
        shape, found = shape_of(self.input), self.layout.shape
        windows = zip(self.dims.data, self.step.data, self.dilation.data, found[len(shape) :], strict=True)
        room = (shape[d] - 1 - step * (found[d] - 1) - gap * (width - 1) for d, step, gap, width in windows)
        return _unless_empty(self.layout, room)


@irdl_op_definition
class GatherOp(GraphOp):
    """Read `input` at computed positions. An index outside `[0, size)` is an error.

    For each dimension of the input, `dims` gives the result dimension that indexes it, or -1 to take the
    next of `indices`. Those are i64 tensors of the result's shape.
    """

    name = "graph.gather"
    input = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    dims = prop_def(Ints)
    result = result_def(TensorType)

    def check(self) -> None:
        dims = self.dims.data
        self._same_dtype(self.input)
        _check_count(dims, len(shape_of(self.input)), "dims")
        _check_dims([dim for dim in dims if dim != -1], len(self.layout.shape))
        _check_count(self.indices, dims.count(-1), "index tensors")
        for index in self.indices:
            require(dtype_of(index) is DType.I64, "indices must be i64")
            self._result_shape(shape_of(index))

    def requirements(self) -> Iterable[Expr]:
        pairs = zip(shape_of(self.input), self.dims.data, strict=True)
        return (size - self.layout.shape[dim] for size, dim in pairs if dim != -1)


@irdl_op_definition
class ReduceOp(GraphOp):
    """Reduce some dimensions away. `argmax` and `argmin` take one, and give the value and its position."""

    name = "graph.reduce"
    input = operand_def(TensorType)
    kind = prop_def(Name)
    dims = prop_def(Ints)
    outputs = var_result_def(TensorType)

    @property
    def reduction(self) -> Reduction:
        return REDUCTIONS[self.kind.data]

    def check(self) -> None:
        shape, dims = shape_of(self.input), self.dims.data
        reduction = reduction_named(self.kind.data)
        _check_dims(dims, len(shape))
        require(len(dims) == 1 or not reduction.locates, f"{reduction.name} reduces exactly one dimension")
        dtypes = reduction.result_dtypes(dtype_of(self.input))
        require(tuple(map(dtype_of, self.results)) == dtypes, f"expected results of {joined(dtypes)}")
        self._result_shape(size for dim, size in enumerate(shape) if dim not in dims)


@irdl_op_definition
class ScanOp(GraphOp):
    """An inclusive scan."""

    name = "graph.scan"
    input = operand_def(TensorType)
    kind = prop_def(Name)
    dim = prop_def(Int)
    result = result_def(TensorType)

    def check(self) -> None:
        reduction_named(self.kind.data, may_locate=False)
        self._same_dtype(self.input)
        self._result_shape(shape_of(self.input))
        _check_dims([self.dim.data], len(self.layout.shape))


@irdl_op_definition
class MatmulOp(GraphOp):
    """`[..., m, k]` times `[..., k, n]`, with equal leading dimensions."""

    name = "graph.matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    result = result_def(TensorType)

    def check(self) -> None:
        left, right = shape_of(self.lhs), shape_of(self.rhs)
        self._same_dtype(self.lhs, self.rhs)
        fits = len(left) == len(right) >= 2 and left[:-2] == right[:-2] and left[-1] == right[-2]
        require(fits, f"can't multiply [{joined(left)}] by [{joined(right)}]")
        self._result_shape((*left[:-1], right[-1]))


class LiteralBase(Op):
    """A tensor whose elements are in the IR."""

    UNLABELLED: ClassVar = "elements"
    elements = prop_def(Bytes)

    def verify_(self) -> None:
        layout = layout_of(self.results[0])
        require(layout.is_contiguous and layout.count.constant is not None, "must be contiguous, of fixed size")
        _check_count(self.elements.data, layout.count.offset * layout.dtype.size, "bytes")
        require(layout.dtype is not DType.BOOL or set(self.elements.data) <= {0, 1}, "a bool is 00 or 01")


class ExternBase(Op):
    """A call of an ATen operator. Its operands and results have the strides that their types give."""

    UNLABELLED: ClassVar = "call"
    HAS_EFFECT: ClassVar = True
    call = prop_def(Text)

    @property
    def template(self) -> CallTemplate:
        return CallTemplate.parse(self.call.data)

    def exprs(self) -> Iterator[Expr]:
        return map(Expr.of, sorted(self.template.sizes))

    def verify_(self) -> None:
        require(self.template.operand_count <= len(self.operands), "the call names an operand that is missing")


class AliasBase(Op):
    """A result of the function that shares memory with `input`, from `offset` elements after its first."""

    offset = prop_def(Index)

    def verify_(self) -> None:
        result = self.results[0]
        require(dtype_of(result) is dtype_of(self.operands[0]), "an alias keeps the element type")
        require(all(isinstance(use.operation, ReturnOp) for use in result.uses), "an alias can only be returned")
        require(not isinstance(self.operands[0].owner, AliasBase), "can't alias an alias")


@irdl_op_definition
class LiteralOp(LiteralBase):
    name = "graph.literal"
    result = result_def(TensorType)


@irdl_op_definition
class ExternOp(ExternBase):
    name = "graph.extern"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)


@irdl_op_definition
class AliasOp(AliasBase):
    name = "graph.alias"
    input = operand_def(TensorType)
    result = result_def(TensorType)


def requirements_of(op: Op) -> list[Expr]:
    """All that an op on tensors needs of the sizes: its own requirements, and that its shapes make sense."""
    sizes = [size for result in op.results for size in shape_of(result)]
    divisors = [call.right - 1 for expr in (*sizes, *op.exprs()) for call in expr.calls() if call.divides]
    own = op.requirements() if isinstance(op, GraphOp) else ()
    return [condition for condition in (*divisors, *sizes, *own) if condition.constant is None]


def is_aliased(value: SSAValue) -> bool:
    """Whether the memory of a value matters, and not only its elements."""
    return any(isinstance(use.operation, AliasBase) for use in value.uses)


def layout_is_free(value: SSAValue) -> bool:
    """Whether passes may choose the strides of a value, because nothing depends on them yet."""
    if not isinstance(value, OpResult):
        return False
    fixing = ReturnOp | ExternBase | AliasBase | LiteralBase | Invocation
    return not any(isinstance(op, fixing) for op in (value.op, *(use.operation for use in value.uses)))


Graph = Dialect(
    "graph",
    [
        IotaOp,
        SizeOp,
        LiteralOp,
        CopyOp,
        BroadcastOp,
        ReshapeOp,
        TransposeOp,
        SliceOp,
        PadOp,
        ConcatOp,
        WindowOp,
        GatherOp,
        ReduceOp,
        ScanOp,
        MatmulOp,
        ExternOp,
        AliasOp,
    ],
    [TensorType, SizeType],
)
