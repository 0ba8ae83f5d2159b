"""Build graph ops from formulas. Unlike the ops themselves, its elementwise functions broadcast."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from toroid.dialects import elem, graph, host
from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Scalar
from toroid.dialects.core.syntax import joined
from toroid.dialects.core.types import Layout, Shape, TensorType, as_exprs, dtype_of, layout_of
from toroid.dialects.elem.reductions import REDUCTIONS
from toroid.dialects.elem.term import Term
from toroid.dialects.index import ONE, ZERO, Expr, ExprLike, Ranges, product

Operand = Term | Expr | Number


class Unsupported(Exception):
    """Toroid can't compile this yet. The message says what."""


def shape_of(tensor: Term) -> Shape:
    return layout_of(tensor.value).shape


def rank_of(tensor: Term) -> int:
    return len(shape_of(tensor))


def replaced(shape: Sequence[Expr], dim: int, *sizes: ExprLike) -> Shape:
    """A shape with other sizes, perhaps none, in place of one dimension."""
    return (*shape[:dim], *as_exprs(sizes), *shape[dim + 1 :])


def _check_convertible(value: object, dtype: DType) -> None:
    """What is refused here goes to ATen, which knows what to raise."""
    if not isinstance(value, Number) or (dtype.kind in "iu" and not math.isfinite(value)):
        raise Unsupported(f"{value!r} as {dtype}")


class GraphBuilder:
    def __init__(self, block: Block, hints: Mapping[str, int], late: Set[str], *, on_gpu: bool) -> None:
        self.block = block
        self.late = late
        """The sizes whose hints prove nothing, such as those that depend on data."""
        self.on_gpu = on_gpu
        self.hints = hints
        self.location: LocationAttr = UnknownLoc()
        self.ranges = Ranges()
        self._seed: Operation | None = None
        self._draws = 0
        self._anchor: Operation | None = None

    @staticmethod
    def before(op: Operation, entry: Entry) -> GraphBuilder:
        """For a pass: what it builds goes just before an op of `main`, and has that op's source line."""
        builder = GraphBuilder(entry.block, entry.hints, set(entry.sizes), on_gpu=False)
        builder._anchor, builder.location = op, op.location
        return builder

    def term(self, value: SSAValue) -> Term:
        return Term(self, value, dtype_of(value))

    def insert(self, op: Operation) -> list[Term]:
        op.location = self.location
        if self._anchor is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self._anchor)
        return [self.term(result) for result in op.results]

    def _op(
        self, op: type[graph.GraphOp], inputs: Sequence[Term], shape: Iterable[ExprLike], **properties: object
    ) -> Term:
        dtype = inputs[0].dtype if inputs else DType.I64
        return self.insert(op.make([x.value for x in inputs], [TensorType.of(dtype, shape)], (), **properties))[0]

    def is_negative(self, size: ExprLike) -> bool:
        """PyTorch guards on a sign before it depends on it, so the traced sign holds. It is checked again."""
        size = Expr.of(size)
        if not size.names.isdisjoint(self.late) and not self.ranges.proves(size) and not self.ranges.refutes(size):
            raise Unsupported("a position whose sign depends on data")
        negative = bool(size.evaluate(self.hints) < 0)
        self.require(-size - 1 if negative else size)
        return negative

    def require(self, condition: Expr) -> None:
        if not self.ranges.proves(condition):
            self.insert(host.RequireOp.make(conditions=(condition,)))

    def full(self, value: Number, dtype: DType, shape: Iterable[ExprLike] = ()) -> Term:
        _check_convertible(value, dtype)
        return self.insert(elem.ConstantOp.of(value, TensorType.of(dtype, shape)))[0]

    def constant(self, value: Number, like: Term) -> Term:
        return self.full(value, like.dtype, shape_of(like))

    def tensor(self, value: Operand, dtype: DType, shape: Shape | None = None) -> Term:
        """A tensor, a size or a number, as a tensor of this type and, if given, this shape."""
        if isinstance(value, Expr):
            value = self._op(graph.SizeOp, [], (), value=value) if value.constant is None else value.constant
        if not isinstance(value, Term):
            return self.full(value, dtype, shape or ())
        return value.cast(dtype) if shape is None else self.expand(value.cast(dtype), shape)

    def apply(self, function: str, operands: Sequence[Term], dtype: DType | None = None) -> Term:
        shape = self.common_shape(operands)
        if operands[-1].dtype.kind not in elem.OPS[function].FUNCTION.kinds:
            raise Unsupported(f"{function} of {operands[-1].dtype}")
        return self.insert(elem.ApplyOp.of(function, [self.expand(x, shape).value for x in operands], dtype))[0]

    def intrinsic(
        self, meaning: Term, *inputs: Term, llvm: str = "", lanes: int = 0, needs: str = "", triton: str = ""
    ) -> Term:
        """`meaning`, computed from `inputs` by an LLVM intrinsic or a Triton function where one can be used.

        The intrinsic takes vectors of `lanes` elements, or is overloaded on them if that is zero. It `needs` a feature.
        """
        shape = self.common_shape([meaning, *inputs])
        operands = [self.expand(x, shape).value for x in (meaning, *inputs)]
        types = [TensorType.of(meaning.dtype, shape)]
        return self.insert(elem.IntrinsicOp.make(operands, types, llvm=llvm, lanes=lanes, needs=needs, triton=triton))[
            0
        ]

    def common_shape(self, tensors: Sequence[Term]) -> Shape:
        rank = max(map(rank_of, tensors))
        shapes = [(ONE,) * (rank - rank_of(x)) + shape_of(x) for x in tensors]
        return tuple(min(sizes, key=lambda s: (s == 1, self._is_one(s))) for sizes in zip(*shapes, strict=True))

    def _is_one(self, size: Expr) -> bool:
        return size.names.isdisjoint(self.late) and bool(size.evaluate(self.hints) == 1)

    def expand(self, x: Term, shape: Shape) -> Term:
        """Broadcast as NumPy does, aligning the last dimensions."""
        return x if shape_of(x) == shape else self.broadcast(x, range(len(shape) - rank_of(x), len(shape)), shape)

    def broadcast(self, x: Term, dims: Iterable[int], shape: Shape) -> Term:
        dims = tuple(dims)
        # A size such as n floordiv 4 may have been traced as one, and broadcast.
        sizes = [
            ONE if self._is_one(s) and not self._is_one(shape[d]) else s for s, d in zip(shape_of(x), dims, strict=True)
        ]
        return self._op(graph.BroadcastOp, [self.reshape(x, sizes)], shape, dims=dims)

    def reshape(self, x: Term, shape: Iterable[ExprLike]) -> Term:
        shape = as_exprs(shape)
        return x if shape == shape_of(x) else self._op(graph.ReshapeOp, [x], shape)

    def transpose(self, x: Term, dims: Iterable[int]) -> Term:
        dims = tuple(dims)
        return self._op(graph.TransposeOp, [x], (shape_of(x)[dim] for dim in dims), dims=dims)

    def swap(self, x: Term, first: int, second: int) -> Term:
        dims = list(range(rank_of(x)))
        dims[first], dims[second] = dims[second], dims[first]
        return self.transpose(x, dims)

    def slice(self, x: Term, dim: int, start: ExprLike, length: ExprLike, step: ExprLike = 1) -> Term:
        starts, steps = replaced([ZERO] * rank_of(x), dim, start), replaced([ONE] * rank_of(x), dim, step)
        return self._op(graph.SliceOp, [x], replaced(shape_of(x), dim, length), start=starts, step=steps)

    def pad(self, x: Term, low: Iterable[ExprLike], shape: Shape, value: Number) -> Term:
        _check_convertible(value, x.dtype)
        return self._op(graph.PadOp, [x], shape, low=as_exprs(low), value=Scalar.of(x.dtype.convert(value)).data)

    def spread(self, x: Term, dim: int, step: int) -> Term:
        """With `step - 1` zeros after each element."""
        shape = shape_of(x)
        if step == 1:
            return x
        apart = self.pad(
            self.reshape(x, replaced(shape, dim, shape[dim], 1)),
            [0] * (len(shape) + 1),
            replaced(shape, dim, shape[dim], step),
            0,
        )
        return self.reshape(apart, replaced(shape, dim, shape[dim] * step))

    def concat(self, parts: Sequence[Term], dim: int, shape: Shape) -> Term:
        fitted = [self.expand(part, replaced(shape, dim, shape_of(part)[dim])) for part in parts]
        return self._op(graph.ConcatOp, fitted, shape, dim=dim)

    def stack(self, parts: Sequence[Term], dim: int) -> Term:
        """Along a new dimension."""
        before, after = parts[0].shape[:dim], parts[0].shape[dim:]
        slices = [self.reshape(part, (*before, ONE, *after)) for part in parts]
        return self.concat(slices, dim, (*before, Expr.of(len(parts)), *after))

    def window(self, x: Term, dims: Iterable[int], step: Iterable[int], dilation: Iterable[int], shape: Shape) -> Term:
        return self._op(graph.WindowOp, [x], shape, dims=tuple(dims), step=tuple(step), dilation=tuple(dilation))

    def gather(self, x: Term, sources: Sequence[int | Term], shape: Shape) -> Term:
        """Each dimension of `x` is indexed by a dimension of the result, or by a tensor."""
        indices, dims = self._positions(sources, shape)
        return self._op(graph.GatherOp, [x, *indices], shape, dims=dims)

    def scatter(self, base: Term, updates: Term, sources: Sequence[int | Term], kind: str) -> Term:
        """Each dimension of `base` is indexed by a dimension of the updates, or by a tensor."""
        indices, dims = self._positions(sources, shape_of(updates))
        return self._op(graph.ScatterOp, [base, updates, *indices], shape_of(base), dims=dims, kind=kind)

    def _positions(self, sources: Sequence[int | Term], shape: Shape) -> tuple[list[Term], tuple[int, ...]]:
        indices = [self.tensor(source, DType.I64, shape) for source in sources if isinstance(source, Term)]
        return indices, tuple(-1 if isinstance(source, Term) else source for source in sources)

    def checked(self, x: Term, holds: Term) -> Term:
        """`x`, but the call fails with a bounds error unless a condition holds."""
        sources: list[int | Term] = [(~holds).cast(DType.I64), *range(rank_of(x))]
        return self.gather(self.reshape(x, (ONE, *shape_of(x))), sources, shape_of(x))

    def stored(self, x: Term) -> Term:
        """`x` in memory, contiguous."""
        (copy,) = self.insert(graph.CopyOp.make([x.value], [TensorType.of(x.dtype, shape_of(x))]))
        return self.insert(graph.BarrierOp.make([copy.value], [copy.value.type]))[0]

    def sort(self, keys: Term, dim: int) -> Term:
        return self._op(graph.SortOp, [keys], shape_of(keys), dim=dim)

    def bucketize(self, values: Term, boundaries: Term, side: str) -> Term:
        types = [TensorType.of(DType.I64, shape_of(values))]
        return self.insert(graph.BucketizeOp.make([values.value, boundaries.value], types, side=side))[0]

    def random_bits(self, shape: Shape) -> Term:
        """A new draw of 64 bits for each element. The one seed comes first, where it splits no run of kernels."""
        if self._seed is None or self._seed.parent is None:
            self._seed = graph.SeedOp.make([], [TensorType.of(DType.I64, ())])
            self._seed.location = self.location
            Rewriter.insert_op(self._seed, InsertPoint.at_start(self.block))
        self._draws += 1
        key = Term(self, self._seed.results[0], DType.I64) + self._draws
        return key.apply("philox", self.reshape(self.iota((product(shape),), 0), shape))

    def iota(self, shape: Shape, dim: int) -> Term:
        return self._op(graph.IotaOp, [], shape, dim=dim)

    def offsets(self, layout: Layout) -> Term:
        """Where each element of a layout lies in memory."""
        positions = self.full(0, DType.I64, layout.shape)
        for dim, stride in enumerate(layout.strides):
            positions += self.iota(layout.shape, dim) * self.tensor(stride, DType.I64)
        return positions

    def reduce(self, x: Term, kind: str, dims: Iterable[int], *, keep: bool = False) -> list[Term]:
        dims = tuple(sorted(dims))
        rest = [size for dim, size in enumerate(shape_of(x)) if dim not in dims]
        types = [TensorType.of(dtype, rest) for dtype in REDUCTIONS[kind].result_dtypes([x.dtype])]
        results = self.insert(graph.ReduceOp.make([x.value], types, kind=kind, dims=dims))
        kept = [ONE if dim in dims else size for dim, size in enumerate(shape_of(x))]
        return [self.reshape(result, kept) for result in results] if keep else results

    def scan(self, inputs: Sequence[Term], kind: str, dim: int) -> list[Term]:
        types = [TensorType.of(x.dtype, shape_of(x)) for x in inputs]
        return self.insert(graph.ScanOp.make([x.value for x in inputs], types, kind=kind, dim=dim))

    def matmul(self, lhs: Term, rhs: Term) -> Term:
        *batch, rows, depth = shape_of(lhs)
        columns = shape_of(rhs)[-1]
        operands = [lhs.value, self.expand(rhs, (*batch, depth, columns)).value]
        result = TensorType.of(lhs.dtype.widened, (*batch, rows, columns))
        return self.insert(graph.MatmulOp.make(operands, [result]))[0]

    def shape_of(self, x: Term) -> Shape:
        return shape_of(x)

    def size(self, x: Term, dim: int) -> Term:
        return self.tensor(shape_of(x)[dim], x.dtype)

    def _with_rank(self, x: Term, rank: int) -> Term:
        return self.reshape(x, (ONE,) * (rank - rank_of(x)) + shape_of(x))

    def permuted(self, x: Term, order: Sequence[int]) -> Term:
        lead = max(rank_of(x) - len(order), 0)
        return self.transpose(self._with_rank(x, len(order)), (*range(lead), *(lead + dim for dim in order)))

    def reduction(self, x: Term, kind: str, dims: Sequence[int] | None, keep: bool) -> Term:
        """Over all dimensions, if none are given."""
        return self.reduce(
            x, kind, range(rank_of(x)) if dims is None else (range(rank_of(x))[d] for d in dims), keep=keep
        )[0]

    def product(self, lhs: Term, rhs: Term) -> Term:
        """Leading dimensions broadcast. Against one matrix they become rows, so that there is one large product."""
        lhs, rhs = (self._with_rank(x, max(rank_of(lhs), rank_of(rhs), 2)) for x in (lhs, rhs))
        left, right = shape_of(lhs), shape_of(rhs)
        if left[-1] != right[-2]:
            raise Unsupported(f"a product of [{joined(left)}] and [{joined(right)}]")
        if all(size == 1 for size in right[:-2]):
            rows = self.matmul(self.reshape(lhs, (product(left[:-1]), left[-1])), self.reshape(rhs, right[-2:]))
            return self.reshape(rows, (*left[:-1], right[-1]))
        batch = (b if a == 1 else a for a, b in zip(left[:-2], right[:-2], strict=True))
        return self.matmul(self.expand(lhs, (*batch, *left[-2:])), rhs)

    def transfer(self, x: Term, layout: Layout, flags: Iterable[str] = ()) -> Term:
        return self.insert(graph.TransferOp.make([x.value], [TensorType(layout)], flags=tuple(flags)))[0]

    def at_home(self, x: Term, flags: Iterable[str] = ()) -> Term:
        """`x` on the program's own device."""
        layout = layout_of(x.value)
        strides = None if layout.dense_order is None else layout.strides
        return self.transfer(x, Layout.of(x.dtype, layout.shape, strides), flags) if layout.device else x

    def laid_out(self, x: Term, layout: Layout) -> Term:
        """`x` with these strides, on this device."""
        if layout_of(x.value) != layout and layout.device:
            same = shape_of(x) == layout.shape and layout_of(x.value).device
            return self.transfer(x if same else self.laid_out(x, replace(layout, device="")), layout)
        x = self.expand(x if layout.device else self.at_home(x), layout.shape)
        return x if layout_of(x.value) == layout else self.insert(graph.CopyOp.make([x.value], [TensorType(layout)]))[0]
