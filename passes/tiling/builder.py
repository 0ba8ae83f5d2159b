"""Build the body of a kernel, broadcasting tiles where their shapes differ."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from xdsl.ir import SSAValue

from toroid.dialects import elem, kernel
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import types_of, yielded
from toroid.dialects.core.quick import QuickBlock
from toroid.dialects.core.types import BufferType, TileType, dtype_of, layout_of, tile_of
from toroid.dialects.index import ZERO, Expr, ExprLike, Ranges, simplify
from toroid.dialects.kernel import LANES, TileShape, joined_shape, padded
from toroid.passes.builder import BlockBuilder, Values
from toroid.passes.rewriting import erase


@dataclass(frozen=True)
class Scope:
    """A point in a kernel, seen from the nest that it implements."""

    axes: Mapping[str, Expr] = field(default_factory=dict)
    """Each axis of the nest, in terms of the kernel's counters and lanes."""
    ranges: Ranges = field(default_factory=Ranges)
    masks: tuple[Expr, ...] = ()
    shapes: Mapping[str, TileShape] = field(default_factory=dict)
    """Of each lane, and of each name that differs from lane to lane."""

    def index(self, expr: Expr) -> Expr:
        return simplify(expr.substitute(self.axes), self.ranges)

    def shape_of(self, exprs: Iterable[Expr]) -> TileShape:
        return joined_shape([(), *(self.shapes[name] for expr in exprs for name in expr.names if name in self.shapes)])

    @property
    def tile(self) -> TileShape:
        """The shape of a value that varies along every lane."""
        return self.shape_of(map(Expr.of, LANES))

    def at(self, axis: str, position: Expr) -> Scope:
        return replace(self, axes={**self.axes, axis: position})

    def counting(self, name: str, start: ExprLike, stop: ExprLike) -> Scope:
        return replace(self, ranges=self.ranges.between(name, start, Expr.of(stop) - 1))

    def varying(self, name: str, shape: TileShape) -> Scope:
        return replace(self, shapes={**self.shapes, name: shape}) if shape else self

    def with_lane(self, lane: int, width: int) -> Scope:
        return self.counting(LANES[lane], 0, width).varying(LANES[lane], (width,) + (1,) * lane)

    def masked(self, conditions: Iterable[Expr]) -> Scope:
        return replace(self, masks=(*self.masks, *(c for c in conditions if not self.ranges.proves(c))))

    def masks_for(self, shape: TileShape) -> tuple[Expr, ...]:
        """For a value that is the same along some lanes. If only their tail is masked, the first stands for all."""
        masks = self.masks
        for at, lane in enumerate(LANES):
            if padded(shape, len(LANES))[-1 - at] > 1:
                continue
            varying = [mask for mask in masks if padded(self.shape_of([mask]), len(LANES))[-1 - at] > 1]
            is_direct = all(name in LANES or name not in self.shapes for mask in varying for name in mask.names)
            if varying and is_direct and all(((mask.stride(lane) or ZERO).constant or 0) < 0 for mask in varying):
                masks = tuple(mask.substitute({lane: ZERO}) for mask in masks)
        return masks if masks is self.masks else tuple(mask for mask in masks if not self.ranges.proves(mask))

    def assuming(self, conditions: Iterable[Expr]) -> Scope:
        return replace(self, ranges=self.ranges.assuming(conditions))


class KernelBuilder(BlockBuilder):
    YIELD = kernel.YieldOp

    def __init__(self, sizes: Iterable[str], buffers: Sequence[BufferType]) -> None:
        super().__init__(QuickBlock(arg_types=buffers), sizes)
        self.body = self.block
        self.indirect_names: set[str] = set()
        self.fixes_order = False
        """Whether a sum must round the same, whatever has been fused into it and whether its length is known."""

    def scratch(self, dtype: DType, elements: ExprLike) -> SSAValue:
        op = kernel.ScratchOp.make([], [BufferType.of(dtype, [elements])])
        op.location = self.location
        if self.body.first_op is None:
            self.body.add_op(op)
        else:
            self.body.insert_op_before(op, self.body.first_op)
        return op.result

    def broadcast(self, value: SSAValue, shape: TileShape) -> SSAValue:
        tile = tile_of(value)
        if tile.shape == shape:
            return value
        if (constant := elem.constant_of(value)) is not None:
            return self.constant(constant, tile.dtype, shape)
        types = [TileType.of(tile.dtype, shape)]
        return self.once((value, shape), lambda: self.insert(kernel.BroadcastOp.make([value], types)).result)

    def apply(self, function: str, operands: Values, dtype: DType | None = None) -> SSAValue:
        shape = joined_shape(tile_of(operand).shape for operand in operands)
        return super().apply(function, [self.broadcast(operand, shape) for operand in operands], dtype)

    def assemble(self, op: elem.SpelledOp, operands: Values) -> SSAValue:
        shape = joined_shape(tile_of(operand).shape for operand in operands)
        return super().assemble(op, [self.broadcast(operand, shape) for operand in operands])

    def load(self, buffer: SSAValue, offset: Expr, scope: Scope) -> SSAValue:
        masks = self.needed_masks(buffer, offset, scope)
        tile = TileType.of(dtype_of(buffer), scope.shape_of([offset, *masks]))
        return self.insert(kernel.LoadOp.make([buffer], [tile], offset=offset, conditions=masks)).result

    def needed_masks(self, buffer: SSAValue, offset: Expr, scope: Scope) -> tuple[Expr, ...]:
        """A load that stays in its buffer needs no mask: whatever it gives the idle lanes goes unused."""
        direct = offset.names.isdisjoint(self.indirect_names)
        if not scope.masks or (direct and stays_inside(buffer, offset, scope.ranges)):
            return ()
        return scope.masks_for(scope.shape_of([offset]))

    def forget(self, buffer: SSAValue) -> None:
        """Say that a buffer's elements are about to be stored a second time, or have been."""

    def bind(self, value: SSAValue, bound: Expr, scope: Scope, *, trusted: bool = False) -> tuple[Expr, Scope]:
        """An index equal to `value`, and the scope that knows it."""
        masks = () if trusted else scope.masks_for(tile_of(value).shape)
        shape = joined_shape([tile_of(value).shape, scope.shape_of(masks)])
        axis = Axis(self.fresh_name("k"), bound)
        self.indirect_names.add(axis.name)
        properties = {"as": (axis,), "if": masks, "flags": ("trusted",) * trusted}
        self.insert(kernel.BindIndexOp.make([self.broadcast(value, shape)], (), (), **properties))
        return Expr.of(axis.name), scope.counting(axis.name, 0, bound).varying(axis.name, shape)

    def bit_length(self, size: Expr, scope: Scope) -> tuple[Expr, Scope]:
        if size.constant is not None:
            return Expr.of(size.constant.bit_length()), scope
        exponent = self.term(self.value(size, scope)).cast(DType.F64).bitcast(DType.I64) >> 52
        return self.bind((exponent - 1022).apply("max", 0).value, Expr.of(65), scope, trusted=True)

    def repeat(self, times: Expr, scope: Scope, state: Values, body: Callable[[Scope, Expr, Values], Values]) -> Values:
        counter = self.fresh_name("t")
        inside = scope.counting(counter, 0, times)
        return self.loop(counter, Expr.of(0), times, state, lambda carried: body(inside, Expr.of(counter), carried))

    def store(self, value: SSAValue, buffer: SSAValue, offset: Expr, scope: Scope) -> None:
        shape = joined_shape([tile_of(value).shape, scope.shape_of([offset, *scope.masks])])
        self.insert(kernel.StoreOp.make([self.broadcast(value, shape), buffer], offset=offset, conditions=scope.masks))

    def value(self, index: Expr, scope: Scope) -> SSAValue:
        if index.constant is not None:
            return self.constant(index.constant, DType.I64)
        return self.insert(
            kernel.ValueOp.make([], [TileType.of(DType.I64, scope.shape_of([index]))], index=index)
        ).result

    def where(self, conditions: Sequence[Expr], scope: Scope, then: SSAValue, otherwise: SSAValue) -> SSAValue:
        zero = repr(elem.constant_of(otherwise)) in ("0", "0.0", "False")
        if not conditions or then is otherwise or (zero and _is_zero_unless(then, conditions)):
            return then
        types, held = [TileType.of(DType.BOOL, scope.shape_of(conditions))], tuple(conditions)
        mask = self.once((held, *types), lambda: self.insert(kernel.MaskOp.make([], types, conditions=held)).result)
        return self.apply("select", [mask, then, otherwise])

    def reduce(self, kind: str, values: Values) -> Values:
        """Along `lane0`."""
        values = self._broadcast_each(values, [joined_shape(tile_of(x).shape for x in values)] * len(values))
        types = [kernel.reduced_type(tile_of(value), 0) for value in values]
        return self.insert(kernel.ReduceOp.make(values, types, kind=kind, lane=0)).results

    def loop(self, counter: str, start: Expr, stop: Expr, state: Values, body: Callable[[Values], Values]) -> Values:
        block = QuickBlock(arg_types=types_of(state))
        self.fill(block, lambda: self._broadcast_each(body(block.args), [tile_of(x).shape for x in state]))
        return self.insert(kernel.ForOp.of(counter, start, stop, state, block)).results

    def branch(self, conditions: Sequence[Expr], then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
        """A real branch, on conditions that are the same for all lanes."""
        blocks = [self.fill(QuickBlock(), body) for body in (then, otherwise)]
        sides = [list(yielded(block)) for block in blocks]
        shapes = [joined_shape(tile_of(value).shape for value in pair) for pair in zip(*sides, strict=True)]
        for block, values in zip(blocks, sides, strict=True):
            if values and block.last_op is not None:  # yield again, in the shapes that both sides fit
                erase(block.last_op)
                self.fill(block, partial(self._broadcast_each, values, shapes))
        return self.insert(kernel.IfOp.of(conditions, *blocks)).results

    def _broadcast_each(self, values: Values, shapes: Sequence[TileShape]) -> Values:
        return [self.broadcast(value, shape) for value, shape in zip(values, shapes, strict=True)]


def stays_inside(buffer: SSAValue, offset: Expr, ranges: Ranges) -> bool:
    layout = layout_of(buffer)
    return ranges.within(offset, layout.span) and (layout.dense_order is not None or bool(layout.count.constant))


def _is_zero_unless(value: SSAValue, conditions: Sequence[Expr]) -> bool:
    """Whether a masked load has already zeroed the lanes that fail the conditions."""
    while isinstance(op := value.owner, elem.ApplyOp) and op.FUNCTION.name == "cast":
        value = op.operands[0]
    return isinstance(op, kernel.LoadOp) and set(conditions) <= set(op.conditions.data)
