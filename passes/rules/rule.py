"""The kinds of rule. Each offers the driver a replacement for one op, built apart from the program."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from toroid.dialects import elem
from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.errors import fused_location
from toroid.dialects.core.types import layout_of
from toroid.dialects.elem.functions import FUNCTIONS
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, Unsupported
from toroid.passes.rules.matcher import Match, Matcher
from toroid.passes.rules.pattern import (
    Apply,
    Pattern,
    Product,
    Reduce,
    Size,
    Variable,
    nodes_of,
    op_name_of,
    parameters_of,
    recorded,
)


@dataclass(frozen=True)
class Offer:
    value: SSAValue
    """It has the elements of the op's result, with any strides."""
    block: Block = field(default_factory=Block)
    """The new ops."""


class Rewrite(ABC):
    name: str
    exact: bool
    """Whether it keeps every bit. If not, it keeps the real numbers that the floats stand for."""

    @property
    @abstractmethod
    def roots(self) -> Collection[str] | None:
        """The names of the ops that it may replace. None is any."""

    @abstractmethod
    def offers(self, op: Operation, entry: Entry) -> Iterator[Offer | str]:
        """Replacements, of which the driver takes the first that fits, and the reasons for near misses."""


class _FoldingBuilder(GraphBuilder):
    """It evaluates constants at once, so that a rule for `x / c` does not meet its own `1 / c`."""

    def apply(self, function: str, operands: Sequence[Term], dtype: DType | None = None) -> Term:
        dtype = dtype or FUNCTIONS[function].result_dtype([operands[-1].dtype])
        is_typed = len({x.dtype for x in operands[function == "select" :]}) == 1
        value = elem.folded(function, [x.value for x in operands], dtype) if is_typed else None
        if value is None:
            return super().apply(function, operands, dtype)
        return self.full(value, dtype, self.common_shape(operands))


class Rule(Rewrite):
    """Replace one formula with another. Both are functions of the same `Term`s, as is the side condition.

    The pattern matches through views, and with commutative operands in either order. The replacement and the condition
    get each variable at its own shape: with a size of one wherever the program broadcasts it.
    """

    def __init__(
        self,
        name: str,
        pattern: Callable[..., Term],
        replacement: Callable[..., Term | Number],
        condition: Callable[..., object] | None = None,
        *,
        exact: bool = False,
    ) -> None:
        self._define(name, parameters_of(pattern), recorded(pattern), replacement)
        self.condition, self.exact = condition, exact

    def _define(
        self, name: str, parameters: Sequence[str], tree: Pattern, replacement: Callable[..., Term | Number]
    ) -> None:
        self.name, self.parameters, self.replacement = name, parameters, replacement
        if not isinstance(tree, Apply | Product | Reduce):
            raise ValueError(f"the pattern of the rule {name} must apply a function, a product or a reduction")
        used = {node.name for node in nodes_of(tree) if isinstance(node, Variable)}
        if unused := sorted({*self.parameters, *(x.name for x in nodes_of(tree) if isinstance(x, Size))} - used):
            raise ValueError(f"the pattern of the rule {name} does not use its variable {unused[0]}")
        self.pattern = tree

    @property
    def roots(self) -> Collection[str]:
        return [op_name_of(self.pattern)]

    def offers(self, op: Operation, entry: Entry) -> Iterator[Offer | str]:
        matcher = Matcher(self.pattern, op)
        for match in matcher.matches():
            builder = _FoldingBuilder(Block(), entry.hints, set(entry.sizes), on_gpu=False)
            builder.location = fused_location(match.ops) or op.location
            try:
                result = self._replaced(match, builder)
            except Unsupported as reason:
                result = f"its replacement can't be built: {reason}"
            if isinstance(result, str):
                builder.block.drop_all_references()
                yield result
                continue
            for view in match.views:  # it may be left unused, and its checks of sizes must not go with it
                for condition in view.requirements():
                    builder.require(condition)
            yield _fitted(result, matcher, builder)
        if matcher.near_miss is not None:
            yield matcher.near_miss

    def variables(self, match: Match, builder: GraphBuilder) -> Mapping[str, Term] | str:
        """The terms for the replacement, or the reason that there are none."""
        return {name: seen.built(builder) for name, seen in match.variables.items()}

    def _replaced(self, match: Match, builder: GraphBuilder) -> Term | Number | str:
        if isinstance(variables := self.variables(match, builder), str):
            return variables
        terms = [variables[name] for name in self.parameters]
        if self.condition is not None and not self.condition(*terms):
            found = ", ".join(f"{name} is {layout_of(variables[name].value)}" for name in self.parameters)
            return f"its condition is false, where {found}"
        return self.replacement(*terms)


def _fitted(result: Term | Number, matcher: Matcher, builder: GraphBuilder) -> Offer | str:
    layout, shape = layout_of(matcher.root.value), matcher.root.shape
    term = result if isinstance(result, Term) else builder.full(result, layout.dtype, shape)
    sizes = zip(reversed(term.shape), reversed(shape), strict=False)
    extra: Sequence[object] = term.shape[: max(len(term.shape) - len(shape), 0)]
    if any(size != 1 for size in extra) or any(size not in (1, wanted) for size, wanted in sizes):
        builder.block.drop_all_references()
        return f"its replacement is {layout_of(term.value)}, and not {layout}"
    whole = builder.expand(builder.reshape(term, term.shape[len(extra) :]), shape)
    return Offer(builder.reshape(whole, layout.shape).value, builder.block)


class OpRule(Rewrite):
    """A rule about what a pattern can't name or looks through, such as scatters and views. It is a function of an op.

    That gives a new op or an existing value to stand for the op's result, or None.
    """

    def __init__(self, function: Callable[[Operation], Operation | SSAValue | None], *, exact: bool = True) -> None:
        self.name, self._function, self.exact = function.__name__.replace("_", "-"), function, exact

    @property
    def roots(self) -> None:
        return None

    def offers(self, op: Operation, entry: Entry) -> Iterator[Offer | str]:
        if isinstance(result := self._function(op), Operation):
            result.location = op.location
            yield Offer(result.results[0], Block([result]))
        elif result is not None:
            yield Offer(result)
