"""The `tensor` ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import builtin

from toroid.dialects import elem
from toroid.dialects import graph as ops
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import Shape
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, replaced
from toroid.dialects.index import ONE, ZERO, Expr, product
from toroid.frontends.mlir.linalg.integers import Value, as_known, as_size, as_term, fitted
from toroid.frontends.mlir.reader import Call, Registry
from toroid.frontends.mlir.sizes import known_sizes

reads = Registry()


def _mixed(call: Call, name: str, dynamic: Iterator[Value]) -> list[Term | Expr]:
    """A list whose gaps are filled by the next operands."""
    return [as_known(next(dynamic)) if x == builtin.DYNAMIC_INDEX else Expr.of(x) for x in call[name]]


def _sizes(call: Call, values: Sequence[Value]) -> Shape:
    return tuple(as_size(call.reader, value) for value in values)


def _stated_shape(call: Call, dynamic: Sequence[Value]) -> Shape:
    given = iter(_sizes(call, dynamic))
    return tuple(next(given) if size is None else Expr.of(size) for size in call.stated().sizes)


def as_stated(call: Call, x: Term) -> Term:
    """With the sizes that the op's type fixes."""
    pairs = zip(call.stated().sizes, x.shape, strict=True)
    return fitted(call.graph, x, [own if size is None else Expr.of(size) for size, own in pairs])


def position(graph: GraphBuilder, shape: Shape, dim: int) -> Term:
    """Along one dimension, with a size of one in the others."""
    return graph.iota(replaced([ONE] * len(shape), dim, shape[dim]), dim)


def gathered(graph: GraphBuilder, x: Term, index: Sequence[Term]) -> Term:
    """The indices broadcast together."""
    if not index:
        return x
    shape, sources = graph.common_shape(index), list[int | Term]()
    for at, size in zip(index, x.shape, strict=True):
        op = at.value.owner
        dim = op.dim.data + len(shape) - len(at.shape) if isinstance(op, ops.IotaOp) else None
        is_direct = dim is not None and shape[dim] == size == at.shape[dim - len(shape)]
        sources.append(dim if dim is not None and is_direct and dim not in sources else at)
    return graph.gather(x, sources, shape)


@reads("tensor.empty")
def _empty(call: Call, *sizes: Value) -> Term:
    return call.graph.full(0, call.stated().dtype, _stated_shape(call, sizes))


@reads("tensor.splat")
def _splat(call: Call, value: Value, *sizes: Value) -> Term:
    return call.graph.expand(as_term(call.graph, value), _stated_shape(call, sizes))


@reads("tensor.from_elements")
def _from_elements(call: Call, *elements: Value) -> Term:
    if not elements:
        return call.graph.full(0, call.stated().dtype, call.shape)
    return call.graph.reshape(call.graph.stack([as_term(call.graph, x) for x in elements], 0), call.shape)


@reads("tensor.generate")
def _generate(call: Call, *sizes: Value) -> Term:
    return _generated(call, _stated_shape(call, sizes))


def _generated(call: Call, shape: Shape) -> Term:
    index = [position(call.graph, shape, dim) for dim in range(len(shape))]
    (value,) = call.reader.run(call.op.regions[0], index, mapped=True)
    return call.graph.expand(as_term(call.graph, value), shape)


@reads("tensor.dim", elementwise=True)
def _dim(call: Call, x: Term, dim: Value) -> Expr:
    if not isinstance(dim, Expr) or dim.constant is None or dim.constant < 0:
        raise ValueError("expected a constant dimension")
    return x.shape[dim.constant]


@reads("tensor.cast")
def _cast(call: Call, x: Term) -> Term:
    return as_stated(call, x)


@reads("tensor.extract", elementwise=True)
def _extract(call: Call, x: Term, *index: Value) -> Term:
    graph, mask = call.graph, call.reader.mask
    if mask is None and all(
        isinstance(at, Expr) and graph.ranges.within(at, size) for at, size in zip(index, x.shape, strict=True)
    ):
        return graph.reshape(
            _sliced(graph, x, [as_known(at) for at in index], (ONE,) * len(index), [ONE] * len(index)), ()
        )
    terms = [as_term(graph, at) for at in index]
    if mask is not None and not all(graph.ranges.proves(size - 1) for size in x.shape):
        x = graph.pad(x, [0] * len(index), tuple(size + 1 for size in x.shape), 0)  # so that there is a first element
    return gathered(graph, x, terms if mask is None else [mask.select(at, 0) for at in terms])


@reads("tensor.insert")
def _insert(call: Call, value: Value, x: Term, *index: Value) -> Term:
    graph = call.graph
    return graph.scatter(x, as_term(graph, value), [as_term(graph, at) for at in index], "set")


def _bounds(call: Call, dynamic: Sequence[Value]) -> tuple[list[Term | Expr], Shape, list[Term | Expr]]:
    given = iter(dynamic)
    starts, sizes, steps = (_mixed(call, f"static_{name}", given) for name in ("offsets", "sizes", "strides"))
    return starts, _sizes(call, sizes), steps


def _positions(
    graph: GraphBuilder, starts: Sequence[Term | Expr], shape: Shape, steps: Sequence[Term | Expr]
) -> list[int | Term]:
    def along(dim: int, start: Term | Expr, step: Term | Expr) -> int | Term:
        if start == ZERO and step == ONE:
            return dim
        return position(graph, shape, dim) * as_term(graph, step) + as_term(graph, start)

    return [along(dim, *pair) for dim, pair in enumerate(zip(starts, steps, strict=True))]


def _sliced(
    graph: GraphBuilder, x: Term, starts: Sequence[Term | Expr], shape: Shape, steps: Sequence[Term | Expr]
) -> Term:
    if any(isinstance(bound, Term) for bound in (*starts, *steps)):
        return graph.gather(x, _positions(graph, starts, shape, steps), shape)
    for dim, (start, size, step) in enumerate(zip(starts, shape, steps, strict=True)):
        assert isinstance(start, Expr) and isinstance(step, Expr)
        if (start, size, step) != (ZERO, x.shape[dim], ONE):
            x = graph.slice(x, dim, start, size, step)
    return x


@reads("tensor.extract_slice")
def _extract_slice(call: Call, x: Term, *dynamic: Value) -> Term:
    """The result may leave out dimensions of size one."""
    starts, shape, steps = _bounds(call, dynamic)
    kept, stated = list[Expr](), call.stated().sizes
    for size, static in zip(shape, call["static_sizes"], strict=True):
        if static != 1 or stated[len(kept) : len(kept) + 1] == (1,):
            kept.append(size)
    return call.graph.reshape(_sliced(call.graph, x, starts, shape, steps), kept)


@reads("tensor.insert_slice")
def _insert_slice(call: Call, part: Term, x: Term, *dynamic: Value) -> Term:
    graph, (starts, shape, steps) = call.graph, _bounds(call, dynamic)
    part = fitted(graph, part, shape) if len(part.shape) == len(shape) else graph.reshape(part, shape)
    fixed = [start for start in starts if isinstance(start, Expr)]
    bounds = zip(fixed, shape, x.shape, strict=False)
    fits = all(
        graph.ranges.proves(start) and graph.ranges.proves(whole - start - size) for start, size, whole in bounds
    )
    if len(fixed) < len(starts) or any(step != ONE for step in steps) or not fits:
        return graph.scatter(x, part, _positions(graph, starts, shape, steps), "set")
    if (margin := elem.constant_of(x.value)) is not None:
        return graph.pad(part, fixed, x.shape, margin)
    inside = graph.pad(graph.full(True, DType.BOOL, shape), fixed, x.shape, False)
    return inside.select(graph.pad(part, fixed, x.shape, 0), x)


@reads("tensor.collapse_shape")
def _collapse_shape(call: Call, x: Term) -> Term:
    return call.graph.reshape(x, [product(x.shape[dim] for dim in group) for group in call["reassociation"]])


@reads("tensor.expand_shape")
def _expand_shape(call: Call, x: Term, *dynamic: Value) -> Term:
    if call.get("static_output_shape") is not None:
        shape = list(_sizes(call, _mixed(call, "static_output_shape", iter(dynamic))))
    else:
        stated = call.stated().sizes
        shape = [Expr.of(1 if size is None else size) for size in stated]
        for size, group in zip(x.shape, call["reassociation"], strict=True):
            for dim in [dim for dim in group if stated[dim] is None][:1]:
                shape[dim] = size // product(shape[each] for each in group)
    groups = [product(shape[dim] for dim in group) for group in call["reassociation"]]
    return call.graph.reshape(fitted(call.graph, x, groups), shape)


@reads("tensor.reshape")
def _reshape(call: Call, x: Term, sizes: Term) -> Term:
    graph, stated = call.graph, call.stated().sizes

    def size(dim: int) -> Expr:
        known = known_sizes(sizes)
        return known[dim] if known else as_size(call.reader, graph.reshape(graph.slice(sizes, 0, dim, 1), ()))

    return graph.reshape(x, [size(dim) if fixed is None else fixed for dim, fixed in enumerate(stated)])


@reads("tensor.pad")
def _pad(call: Call, x: Term, *dynamic: Value) -> Term:
    graph, given = call.graph, iter(dynamic)
    low, high = (_sizes(call, _mixed(call, name, given)) for name in ("static_low", "static_high"))
    shape = tuple(map(sum, zip(low, x.shape, high, strict=True), [ZERO] * len(low)))
    margin = source = _generated(call, shape)
    if isinstance(op := margin.value.owner, ops.BroadcastOp):
        source = graph.term(op.input)
    if (value := elem.constant_of(source.value)) is not None:
        return as_stated(call, graph.pad(x, low, shape, value))
    inside = graph.pad(graph.full(True, DType.BOOL, x.shape), low, shape, False)
    return as_stated(call, inside.select(graph.pad(x, low, shape, 0), margin))


@reads("tensor.concat")
def _concat(call: Call, *parts: Term) -> Term:
    dim, shape = call["dim"], parts[0].shape
    alike = [fitted(call.graph, x, replaced(shape, dim, x.shape[dim])) for x in parts]
    length = sum((x.shape[dim] for x in parts), ZERO)
    return as_stated(call, call.graph.concat(alike, dim, replaced(shape, dim, length)))
